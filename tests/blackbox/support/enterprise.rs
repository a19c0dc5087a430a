//! A REST API as an enterprise runs it: nginx, behind Squid, with tokens from an OAuth2 server.

use super::{Authority, Server, Site};

pub struct Enterprise {
    authority: Authority,
    pub proxy: Server,
    pub tokens: Server,
    pub api: Server,
}

impl Enterprise {
    pub fn up() -> Self {
        let authority = Authority::new();
        let tokens = Server::up_with("oauth2", &authority, &[]);
        let api = Server::up_with("nginx", &authority, &[("TOKEN_SERVER", tokens.address.to_string())]);
        Self { authority, proxy: Server::up("squid"), tokens, api }
    }

    /// Gives a site the authority that its servers' certificates come from.
    pub fn trust(&self, site: &Site) {
        self.authority.install(site);
    }

    /// How many times the token server has logged these words since it started.
    pub fn count(&self, words: &str) -> usize {
        self.tokens.home.read("log").matches(words).count()
    }

    /// What has been PUT for a part.
    pub fn part(&self, name: impl std::fmt::Display) -> String {
        self.api.home.read(&format!("parts/{name}"))
    }
}

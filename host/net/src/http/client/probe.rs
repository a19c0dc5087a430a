//! What `validate` can find out without sending a message.

use hyper::{Method, StatusCode, header};
use towline_connector::{Failure, Trace};

use super::Session;
use super::answer::Answer;
use super::connection::BodyNeeded;

/// A path that takes no HEAD answers one in one of these ways, often before it looks at the login.
const NO_HEAD: [StatusCode; 3] =
    [StatusCode::METHOD_NOT_ALLOWED, StatusCode::NOT_IMPLEMENTED, StatusCode::BAD_REQUEST];

impl Session {
    /// For `validate`: checks the login and the path as far as HEAD and OPTIONS can.
    pub async fn probe(&mut self, trace: &mut Trace) -> Result<(), Failure> {
        let template = self.template.clone();
        let method = &template.method;
        if let Some(csrf) = &template.csrf {
            trace.begin("csrf");
            self.csrf_token(csrf, None).await?;
            trace.pass(format!("the server gave a token and {} cookie(s)", csrf.cookies.lock().len()));
        }
        trace.begin("login");
        let has_login = template.tokens.is_some() || self.headers.contains_key(header::AUTHORIZATION);
        if !template.is_fixed() {
            if !has_login {
                trace.pass("not tried, since each message has its own URL or headers");
                return Ok(());
            }
            // The path is made up, so only a refused login means anything.
            let answer = self.look(Method::HEAD).await?;
            if matches!(answer.status.as_u16(), 401 | 407) {
                return answer.outcome(&template.secrets).map(drop);
            }
            let code = answer.status.as_u16();
            trace.pass(if NO_HEAD.contains(&answer.status) {
                format!("not checked, since the server takes no HEAD ({code}); only a {method} would show it")
            } else {
                format!("not turned down at a made-up path ({code})")
            });
            return Ok(());
        }
        let mut answer = self.look(Method::HEAD).await?;
        trace.pass(match answer.status.as_u16() {
            401 | 403 | 407 => return answer.outcome(&template.secrets).map(drop),
            _ if !has_login => "none is set, and none was asked for".into(),
            200..300 => "accepted".into(),
            _ => format!("not turned down, though the server may check it only on a {method}"),
        });

        trace.begin("destination");
        if answer.status == StatusCode::NOT_FOUND {
            // Some frameworks answer 404 to any method that a path lacks, but do answer OPTIONS.
            let options = self.look(Method::OPTIONS).await?;
            let allow = options.headers.get(header::ALLOW);
            if allow.is_some_and(|allow| {
                memchr::memmem::find(allow.as_bytes(), method.as_str().as_bytes()).is_some()
            }) {
                answer = options;
            }
        }
        let code = answer.status.as_u16();
        if NO_HEAD.contains(&answer.status) {
            trace.pass(format!(
                "the server answers at this path, but takes no HEAD ({code}); {method} was not tried"
            ));
        } else {
            answer.outcome(&template.secrets)?;
            trace.pass(format!("the server answers at this path ({code})"));
        }
        Ok(())
    }

    async fn look(&mut self, method: Method) -> Result<Answer, Failure> {
        let uri = self.template.path_and_query.example().parse().unwrap_or_default();
        self.ask(self.empty_request(method, uri), BodyNeeded::Start).await
    }
}

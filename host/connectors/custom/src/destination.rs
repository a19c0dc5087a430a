//! A plugin as a destination.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use towline_connector::pattern::{has_secret, is_placeholder_header};
use towline_connector::{
    AttributeSettings, Batch, Capabilities, Code, Confirmation, Content, Destination, DestinationSettings,
    Failure, Link, Message, Trace, TransportInfo, async_trait,
};
use towline_plugin::wire::{kind, put};
use towline_settings::SettingsError;

use crate::program::{Program, Role, settings_with_plugin};
use crate::session::{Failed, Session};

settings_with_plugin! {
    /// A destination that a plugin implements.
    struct CustomDestinationSettings {}
}

impl DestinationSettings for CustomDestinationSettings {
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let program = Arc::new(Program::new(&self.plugin_settings(), Role::Destination, transport.folders));
        let capabilities = Capabilities {
            takes_pairs: true,
            attributes: Some(AttributeSettings::default()),
            ..Capabilities::PLAIN
        };
        Ok(Box::new(CustomDestination { program, capabilities }))
    }
}

struct CustomDestination {
    program: Arc<Program>,
    capabilities: Capabilities,
}

#[async_trait]
impl Destination for CustomDestination {
    fn addresses(&self) -> Vec<String> {
        vec![self.program.name.clone()]
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn takes_header(&self, _: &str) -> bool {
        true
    }

    fn code(&self) -> Option<&dyn Code> {
        Some(&*self.program)
    }

    async fn connect(&self, _: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let (session, _) = Session::open(&self.program, &[], trace).await?;
        Ok(Box::new(CustomLink { program: self.program.clone(), session }))
    }
}

struct CustomLink {
    program: Arc<Program>,
    session: Session,
}

fn put_message(program: &Program, items: &mut Vec<u8>, message: &Message) {
    if !message.encoded_attributes().is_empty() {
        let headers = message.attributes().headers;
        program.handles_secrets.fetch_or(has_secret(&headers), Ordering::Relaxed);
        for (name, value) in headers.iter().filter(|(name, _)| !is_placeholder_header(name)) {
            put(items, kind::HEADER, name.as_bytes(), value.as_bytes());
        }
    }
    let kind = match message.content() {
        Content::Bytes => kind::BYTES,
        Content::Text => kind::TEXT,
        Content::Json | Content::Fields => kind::JSON,
    };
    put(items, kind, &message.id().hex(), message.payload());
}

#[async_trait]
impl Link for CustomLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let messages = batch.messages();
        let put_messages = |items: &mut Vec<u8>| {
            for message in messages {
                put_message(&self.program, items, message);
            }
        };
        let Err(Failed { failure, confirmed }) = self.session.call(kind::SEND, put_messages).await else {
            return Ok(Confirmation::new("confirmed by the plugin"));
        };
        for (index, _) in confirmed.iter().enumerate().filter(|(_, flag)| **flag == 1) {
            batch.confirm(index);
        }
        Err(failure)
    }

    async fn close(&mut self) {
        self.session.close().await;
    }
}

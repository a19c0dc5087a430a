//! Write a destination or a source as a native library. The node runs it in a worker process, and does the batching, the
//! retries and the storing.
//!
//! ```
//! use towline_plugin::connector::{Destination, Failure, Message};
//!
//! struct Printer;
//!
//! impl Destination for Printer {
//!     type Config = serde_json::Value;
//!
//!     fn connect(_: Self::Config) -> Result<Self, Failure> {
//!         Ok(Self)
//!     }
//!
//!     fn send(&mut self, messages: &[Message]) -> Result<(), Failure> {
//!         for message in messages {
//!             println!("{}", str::from_utf8(message.payload)?);
//!         }
//!         Ok(())
//!     }
//! }
//!
//! towline_plugin::export_connector!(destination: Printer);
//! # fn main() {}
//! ```

#[doc(hidden)]
pub mod runtime;

use std::cell::Cell;
use std::error::Error;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Body;

/// A place that messages can be delivered to. Each value is one connection, and is dropped when the node closes it.
pub trait Destination: Sized + Send + 'static {
    /// The `config` in the YAML.
    type Config: DeserializeOwned;

    /// Connects. `validate` calls this too.
    fn connect(config: Self::Config) -> Result<Self, Failure>;

    /// Delivers the messages in order. `Ok` confirms all of them, so give it only once the far end has them safe.
    fn send(&mut self, messages: &[Message]) -> Result<(), Failure>;
}

/// A place that events can be taken from. Each value is one connection, and is dropped when the node closes it.
pub trait Source: Sized + Send + 'static {
    /// The `config` in the YAML.
    type Config: DeserializeOwned;
    /// How far it has got. The node commits this, as JSON, along with the events that lead up to it.
    type Position: Serialize + DeserializeOwned;
    /// An event: [`Json`](crate::Json) of its fields, or text or bytes in the map's format.
    type Event: Body;

    /// Set this if [`Self::acknowledge`] tells a far end that would otherwise send the events again.
    const ACKNOWLEDGES: bool = false;

    /// Connects, to go on after the last position that was committed. `validate` calls this too, with none.
    fn connect(config: Self::Config, position: Option<Self::Position>) -> Result<Self, Failure>;

    /// Gives the next events, perhaps none. It must return within the listener's `timeout`.
    fn poll(&mut self) -> Result<Polled<Self>, Failure>;

    /// Hears that all of the last poll's events are synced to disk.
    fn acknowledge(&mut self, _position: Option<Self::Position>) -> Result<(), Failure> {
        Ok(())
    }
}

/// A poll's events, and the position after them. With no position, the old one stays.
pub type Polled<S> = (Vec<<S as Source>::Event>, Option<<S as Source>::Position>);

/// One message for a destination.
#[derive(Debug)]
pub struct Message<'a> {
    /// Its id, as 32 hex digits. A message that is sent again has the same.
    pub id: &'a str,
    /// Its bytes.
    pub payload: &'a [u8],
    /// Its headers and attributes.
    pub headers: Vec<(&'a str, &'a str)>,
    is_confirmed: Cell<bool>,
}

impl<'a> Message<'a> {
    /// A message with no headers, for a unit test.
    pub fn new(id: &'a str, payload: &'a [u8]) -> Self {
        Self { id, payload, headers: Vec::new(), is_confirmed: Cell::new(false) }
    }

    /// Says that the far end has this message, so that it is not sent again if a later one fails.
    pub fn confirm(&self) {
        self.is_confirmed.set(true);
    }
}

/// Why a call has failed. `?` turns any error into [`Self::Other`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// The far end will never take one of these messages. Only this can make a dead letter.
    Refused(String),
    /// The far end is busy or full.
    NotNow(String),
    /// Nothing will get through until someone changes a setting.
    Misconfigured(String),
    /// The far end cannot be reached, and has received nothing.
    LinkDown(String),
    /// Anything else. The messages may have arrived, and are sent again on a new connection.
    Other(String),
}

impl<E: Error> From<E> for Failure {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        Self::Other(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
    }
}

/// Exports a [`Destination`], a [`Source`] or both, as in `export_connector!(destination: Erp, source: Orders)`.
/// Use it once, in place of [`export!`](crate::export).
#[macro_export]
macro_rules! export_connector {
    ($($role:ident: $connector:ty),+ $(,)?) => {
        const _: () = {
            use $crate::connector::runtime;

            static ROLES: &[runtime::Role] = &[$(runtime::$role::<$connector>()),+];

            $crate::export_contract!(|size| runtime::call(ROLES, size));
        };
    };
}

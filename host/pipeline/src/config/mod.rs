//! The settings of maps and routers, and their checks against the transports. Nothing here loads a plugin.

mod fit;
mod headers;
mod map;
mod router;
mod transport;

pub use self::headers::HeaderSource;
pub use self::map::{ConverterConfig, MapConfig, MapSettings};
pub use self::router::RouterSettings;
pub use self::transport::{OnOverflow, TransportConfig};

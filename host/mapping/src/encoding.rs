//! A character set, as a setting.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_charset::Charset;

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub(crate) struct Encoding(#[schemars(with = "String")] pub Charset);

impl TryFrom<String> for Encoding {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Charset::from_name(&name).map(Self).ok_or_else(|| format!("expected one of {}", Charset::NAMES))
    }
}

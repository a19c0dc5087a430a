//! Works out which headers a map's messages must carry for a destination.

use towline_connector::pattern::placeholder_header;
use towline_connector::{Attribute, AttributeSettings, Destination};
use towline_mapping::{Field, check_constant};
use towline_settings::SettingsError;

use super::{MapConfig, TransportConfig};

const INPUT_HELP: &str = "write {input: NAME} for an input's value";

/// Where a header's value comes from.
pub enum HeaderSource {
    /// The value is always this.
    Constant(String),
    /// An input or a macro gives the value. If it has none, the header is left out.
    Field(Box<Field>),
}

impl MapConfig {
    /// The headers of each message: those of the destination's attributes that take an input, the map's own attributes,
    /// and the values for the destination's placeholders and for `order_by`.
    pub(crate) fn headers_for(
        &self,
        transport: &TransportConfig,
    ) -> Result<Vec<(String, HeaderSource)>, SettingsError> {
        let destination = &*transport.destination;
        let capabilities = destination.capabilities();
        let mut headers = Vec::new();
        if let Some(inherited) = &capabilities.attributes {
            check_constants(inherited)?;
            let from_inputs = inherited.iter().filter(|(name, attribute)| {
                matches!(attribute, Attribute::Input(_)) && !self.attributes.contains_key(*name)
            });
            for (name, attribute) in from_inputs.chain(&self.attributes) {
                let source = self.attribute_source(destination, name, attribute);
                headers.push((name.clone(), source.map_err(|error| error.under(name).under("attributes"))?));
            }
        }
        for expression in &capabilities.placeholders {
            let name = placeholder_header(expression);
            let source = self.field_source(expression).map_err(|error| {
                SettingsError::new(format!("its transport has {name}, but {}", error.message()))
                    .under("transport")
            })?;
            headers.push((name, source));
        }
        if let Some(key) =
            transport.rules.order_by.as_ref().filter(|key| !capabilities.placeholders.contains(key))
        {
            let source = self.field_source(key).map_err(|error| {
                SettingsError::new(format!("its transport has `order_by: {key}`, but {}", error.message()))
                    .under("transport")
            })?;
            headers.push((placeholder_header(key), source));
        }
        Ok(headers)
    }

    fn attribute_source(
        &self,
        destination: &dyn Destination,
        name: &str,
        attribute: &Attribute,
    ) -> Result<HeaderSource, SettingsError> {
        destination.check_attribute(name, attribute).map_err(SettingsError::new)?;
        match attribute {
            Attribute::Input(input) => self.field_source(input),
            Attribute::Constant(value) => {
                check_constant(value).map_err(|error| error.help(INPUT_HELP))?;
                Ok(HeaderSource::Constant(value.clone()))
            }
        }
    }

    fn field_source(&self, expression: &str) -> Result<HeaderSource, SettingsError> {
        Ok(HeaderSource::Field(Box::new(self.map.field(expression)?)))
    }
}

/// Refuses a placeholder in one of a transport's constant attributes, which would be sent as text.
fn check_constants(attributes: &AttributeSettings) -> Result<(), SettingsError> {
    for (name, attribute) in attributes {
        if matches!(attribute, Attribute::Constant(value) if check_constant(value).is_err()) {
            let error =
                SettingsError::new(format!("its transport's attribute `{name}` takes no placeholder"));
            return Err(error.help(INPUT_HELP).under("transport"));
        }
    }
    Ok(())
}

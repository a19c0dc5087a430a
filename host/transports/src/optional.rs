//! Connectors that a build can leave out.

/// Without a connector's feature, declares settings of the same names that say how to get it.
macro_rules! placeholder {
    ($feature:literal, $module:ident: $($settings:ident),*) => {
        #[cfg(not(feature = $feature))]
        #[allow(missing_docs, reason = "none of these can be made")]
        mod $module {
            $(
                #[doc = concat!("Not in this build. It needs `--features ", $feature, "`.")]
                #[derive(Debug, schemars::JsonSchema)]
                pub enum $settings {}

                impl<'de> serde::Deserialize<'de> for $settings {
                    fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
                        Err(serde::de::Error::custom(concat!(
                            "this build has no `", $feature, "`; build it with `--features ", $feature, "`"
                        )))
                    }
                }

                #[allow(dead_code, reason = "each kind of settings needs only some of these")]
                impl $settings {
                    pub(crate) fn build(&self, _: &crate::Home) -> Result<crate::file::FileDestination, towline_settings::SettingsError> {
                        match *self {}
                    }

                    pub fn check(&self, _: &crate::Known) -> Result<(), towline_settings::SettingsError> {
                        match *self {}
                    }

                    pub fn client_id(&self, _: &str) -> Option<crate::names::ClientId> {
                        match *self {}
                    }

                    pub fn fixed_client_id(&self) -> Option<crate::names::ClientId> {
                        match *self {}
                    }

                    pub fn listen(
                        &self,
                        _: &str,
                        _: std::sync::Arc<dyn crate::Intake>,
                        _: tokio::sync::watch::Receiver<()>,
                    ) -> Result<(String, tokio::task::JoinHandle<()>), towline_settings::SettingsError> {
                        match *self {}
                    }
                }
            )*
        }
    };
}

pub(crate) use placeholder;

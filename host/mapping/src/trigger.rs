//! What a map compares an event with: `previous` and `on_change`, and the [`MapState`] in which they remember.

mod key;
mod on_change;
mod previous;
mod remembered;
mod retrace;
mod state;
mod table;

use towline_settings::SettingsError;

use self::on_change::OnChange;
pub use self::on_change::OnChangeSettings;
use self::previous::Previous;
pub use self::previous::PreviousSettings;
pub use self::remembered::PreviousEvent;
pub use self::retrace::{Change, Logged, Retrace};
pub use self::state::{MapState, Numbers, Undo};
use crate::{Event, Inputs};

/// A map's `previous` and `on_change`.
#[derive(Debug, Default)]
pub struct Trigger {
    previous: Option<Previous>,
    on_change: Option<OnChange>,
}

impl Trigger {
    /// `remembered` are the slots that the map reads as `previous.NAME`.
    pub(crate) fn new(
        previous: Option<&PreviousSettings>,
        on_change: Option<&OnChangeSettings>,
        inputs: &Inputs,
        remembered: &[usize],
    ) -> Result<Self, SettingsError> {
        let previous = previous.map(|settings| Previous::compile(settings, inputs, remembered)).transpose();
        let on_change = on_change.map(|settings| OnChange::compile(settings, inputs)).transpose();
        Ok(Self {
            previous: previous.map_err(|error| error.under("previous"))?,
            on_change: on_change.map_err(|error| error.under("on_change"))?,
        })
    }

    /// Whether it needs a [`MapState`].
    pub fn remembers(&self) -> bool {
        self.previous.is_some() || self.on_change.is_some()
    }

    /// The path of each input from which `previous` may get a key or a value.
    pub fn paths(&self) -> impl Iterator<Item = &(String, String)> {
        self.previous.iter().flat_map(|previous| &previous.paths)
    }

    /// Whether the map has `on_change`.
    pub fn has_on_change(&self) -> bool {
        self.on_change.is_some()
    }

    /// Whether `on_change` lets the event through, in which case it is remembered as sent.
    #[inline]
    pub fn has_changed(&self, event: &Event, state: &mut MapState) -> bool {
        self.on_change.as_ref().is_none_or(|on_change| on_change.has_changed(event, state))
    }
}

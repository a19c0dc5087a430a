//! A map's `compute` and `when`: what is worked out for an event, and in which order.
//!
//! What the key of `previous` needs comes first. Then comes what `when` and the next event need, and the rest is
//! computed only for an event that passes.

mod infer;
mod store;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use towline_settings::SettingsError;

use self::infer::{Definition, Inference};
use crate::expression::{
    Budget, Context, Endings, Expression, PREVIOUS, Purpose, Reference, Scenario, Stop, Uses,
};
use crate::{Event, Fault, Inputs, Lookups, PreviousSettings};

const START_HELP: &str = "give it a value to start from, as in `(previous.total | default(0)) + count`";

/// Expressions by the names of their values, in order.
pub type ComputeSettings = IndexMap<String, String>;

/// The settings that a [`Program`] is made of.
pub(crate) struct ProgramSpec<'a> {
    pub compute: &'a ComputeSettings,
    pub when: Option<&'a str>,
    pub previous: Option<&'a PreviousSettings>,
    pub lookups: &'a Lookups,
    /// The zone for the parts of a time, if the map names just one.
    pub zone: Option<&'a TimeZone>,
}

/// One computed value.
#[derive(Debug)]
struct Step {
    slot: usize,
    expression: Expression,
    is_optional: bool,
    /// The slot of the list that it is a field of.
    list: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    for_keys: Vec<Step>,
    before_when: Vec<Step>,
    when: Option<Expression>,
    after_when: Vec<Step>,
    /// The slots that are read as `previous.NAME`, in order.
    pub remembered: Vec<usize>,
}

impl Program {
    /// Adds a slot to `inputs` for each computed value. Gives `None` if there is no expression.
    pub fn compile(spec: &ProgramSpec, inputs: &mut Inputs) -> Result<Option<Self>, SettingsError> {
        if spec.compute.is_empty() && spec.when.is_none() && spec.previous.is_none() {
            return Ok(None);
        }
        let mut inference = Inference::new(spec, inputs)?;
        let definitions = inference.define_all(inputs)?;
        for definition in &definitions {
            check_can_start(definition)
                .map_err(|error| error.under(inputs.name(definition.step.slot)).under("compute"))?;
        }
        let when = spec.when.map(|text| inference.compile(text, Purpose::Condition, usize::MAX));
        let (when, when_uses) =
            when.map_or((Ok(None), Uses::default()), |(when, uses)| (when.map(Some), uses));
        let when = when.map_err(|error| error.under("when"))?;
        if let Some(when) = &when {
            check_first_event(when, &when_uses, &definitions, inputs).map_err(|error| error.under("when"))?;
        }

        let all_uses = || definitions.iter().map(|definition| &definition.uses).chain([&when_uses]);
        if spec.previous.is_some() && !all_uses().any(|uses| uses.previous) {
            return Err(unread_previous(inputs).under(PREVIOUS));
        }
        let slots =
            all_uses().flat_map(|uses| &uses.slots).filter(|each| each.is_previous).map(|each| each.slot);
        let remembered = BTreeSet::from_iter(slots);
        let keys = key_slots(spec.previous, inputs, &definitions)
            .map_err(|error| error.under("key").under(PREVIOUS))?;
        let early = needed_by(remembered.iter().copied().chain(present_slots(&when_uses)), &definitions);

        let mut program = Self { when, remembered: remembered.into_iter().collect(), ..Self::default() };
        for Definition { step, .. } in definitions {
            if keys.contains(&step.slot) {
                program.for_keys.push(step);
            } else if early.contains(&step.slot) {
                program.before_when.push(step);
            } else {
                program.after_when.push(step);
            }
        }
        Ok(Some(program))
    }

    pub fn compute_keys(&self, event: &mut Event, inputs: &Inputs) -> Result<(), Fault> {
        let budget = Budget::default();
        for step in &self.for_keys {
            step.run(event, None, &[], &budget).map_err(|stop| step.fault(&stop, inputs))?;
        }
        Ok(())
    }

    pub fn evaluate(
        &self,
        event: &mut Event,
        previous: Option<&Event>,
        inputs: &Inputs,
    ) -> Result<bool, Fault> {
        let budget = Budget::default();
        // A failure waits until its value is read, so that `count > 0 and mean > 5` protects `total / count`.
        let mut failed = Vec::new();
        let mut first_fault = None;
        for step in &self.before_when {
            let Err(stop) = step.run(event, previous, &failed, &budget) else { continue };
            let fault = first_fault.take().unwrap_or_else(|| step.fault(&stop, inputs));
            if self.remembered.binary_search(&step.slot).is_ok() {
                return Err(fault);
            }
            first_fault = Some(fault);
            event.slots[step.slot] = None;
            failed.push(step.slot);
        }
        if let Some(when) = &self.when {
            match when.holds(&Context::new(event, previous, &failed, &budget)) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(stop) => return Err(first_fault.unwrap_or_else(|| when.fault("when", &stop, inputs))),
            }
        }
        if let Some(fault) = first_fault {
            return Err(fault);
        }
        for step in &self.after_when {
            step.run(event, previous, &[], &budget).map_err(|stop| step.fault(&stop, inputs))?;
        }
        Ok(true)
    }
}

impl Step {
    fn fault(&self, stop: &Stop, inputs: &Inputs) -> Fault {
        self.expression.fault(&format!("compute.{}", inputs.name(self.slot)), stop, inputs)
    }
}

/// The slots that are read in the event itself.
fn present_slots(uses: &Uses) -> impl Iterator<Item = usize> {
    uses.slots.iter().filter(|each| !each.is_previous).map(|each| each.slot)
}

/// These slots, and all that they are computed from.
fn needed_by(slots: impl IntoIterator<Item = usize>, definitions: &[Definition]) -> BTreeSet<usize> {
    let mut needed = BTreeSet::from_iter(slots);
    for definition in definitions.iter().rev() {
        if needed.contains(&definition.step.slot) {
            needed.extend(present_slots(&definition.uses));
        }
    }
    needed
}

/// The slots that must be filled before the previous event can be found.
fn key_slots(
    previous: Option<&PreviousSettings>,
    inputs: &Inputs,
    definitions: &[Definition],
) -> Result<BTreeSet<usize>, SettingsError> {
    let names = previous.iter().flat_map(|previous| &previous.key);
    let needed = needed_by(names.map(|name| inputs.slot(name)).collect::<Result<Vec<_>, _>>()?, definitions);
    match definitions.iter().find(|each| each.uses.previous && needed.contains(&each.step.slot)) {
        Some(circular) => Err(SettingsError::new(format!(
            "the key finds the previous event, so it cannot need `{}`, which reads that",
            inputs.name(circular.step.slot)
        ))),
        None => Ok(needed),
    }
}

fn unread_previous(inputs: &Inputs) -> SettingsError {
    let help = if inputs.slot(PREVIOUS).is_ok() {
        "the input named `previous` hides it; give that another name, and `previous` as its `path`"
    } else {
        "delete it, or write `previous.NAME` in `when` or `compute`"
    };
    SettingsError::new("no expression reads the previous event").help(help)
}

/// Rejects a value that needs its own previous value, and so would be absent for ever.
fn check_can_start(Definition { step, uses }: &Definition) -> Result<(), SettingsError> {
    let slot = |slot| if slot == step.slot { Endings::ABSENT } else { Endings::of_slot(true) };
    let is_absent = |has_previous| {
        !step.expression.endings(&Scenario { slot: &slot, has_previous, has_gaps: false }).can_have_value()
    };
    if uses.slots.contains(&Reference { slot: step.slot, is_previous: true })
        && is_absent(false)
        && is_absent(true)
    {
        return Err(SettingsError::new("this needs its own previous value, so it would never have one")
            .help(START_HELP));
    }
    Ok(())
}

/// Rejects a condition that can fail for lack of a previous event. A rejected event is not remembered, so the next
/// would fail too.
fn check_first_event(
    when: &Expression,
    uses: &Uses,
    definitions: &[Definition],
    inputs: &Inputs,
) -> Result<(), SettingsError> {
    let mut slots = vec![Endings::of_slot(false); inputs.by_name.len()];
    // An absence that has another cause is left for the event to show.
    let mut reads_previous = vec![false; slots.len()];
    let on_first_event = |expression: &Expression, slots: &[Endings]| {
        expression.endings(&Scenario { slot: &|slot| slots[slot], has_previous: false, has_gaps: false })
    };
    for Definition { step, uses } in definitions {
        if uses.previous || present_slots(uses).any(|slot| reads_previous[slot]) {
            reads_previous[step.slot] = true;
            slots[step.slot] = on_first_event(&step.expression, &slots).stored();
        }
    }
    let is_absent = |each: &&Reference| each.is_previous || slots[each.slot].is_absent;
    let Some(absent) = uses.slots.iter().find(is_absent).filter(|_| on_first_event(when, &slots).stops)
    else {
        return Ok(());
    };
    let name = absent.name(&inputs.name(absent.slot));
    Err(SettingsError::new(format!("this would fail for a key's first event, when `{name}` is absent"))
        .help("write `not previous or …` to send that event, or `previous and (…)` to filter it out"))
}

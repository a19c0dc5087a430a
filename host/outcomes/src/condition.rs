//! One expression over an answer. A reply has no declared shape, so unlike a map's expressions these are not typed.

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::machinery::{Instruction, get_compiled_template};
use minijinja::{Environment, Error, Expression, UndefinedBehavior, Value, context};
use towline_settings::SettingsError;

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    // A path that a reply lacks is simply missing, however deep it goes.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment
});

pub(crate) struct Condition {
    source: String,
    expression: Expression<'static, 'static>,
    names: HashSet<String>,
}

impl Condition {
    /// Compiles an expression that may use only the `known` names.
    pub fn new(source: &str, known: &[&str]) -> Result<Self, SettingsError> {
        let invalid =
            |error: Error| SettingsError::new(error.detail().unwrap_or("this is not an expression"));
        let expression = ENVIRONMENT.compile_expression_owned(source.to_owned()).map_err(invalid)?;
        let names = expression.undeclared_variables(false);
        if let Some(name) = names.iter().filter(|name| !known.contains(&name.as_str())).min() {
            let help = format!("it can use `{}`; put a text in quotes", known.join("`, `"));
            return Err(SettingsError::new(format!("`{name}` is not known here")).help(help));
        }
        if let Some(name) = unknown_call(source).map_err(invalid)? {
            return Err(SettingsError::new(format!("there is no {name}")));
        }
        Ok(Self { source: source.into(), expression, names })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn uses(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub fn value(&self, scope: &Value) -> Result<Value, Error> {
        self.expression.eval(scope)
    }

    pub fn holds(&self, scope: &Value) -> Result<bool, Error> {
        self.value(scope).map(|value| value.is_true())
    }

    /// Whether it holds for an answer that says nothing.
    pub fn holds_for_silence(&self) -> bool {
        self.holds(&context! { text => "" }).unwrap_or(false)
    }
}

/// A filter, test or method that does not exist. The library would find it only when an answer comes.
fn unknown_call(source: &str) -> Result<Option<String>, Error> {
    let source = format!("{{{{ {source} }}}}");
    let template = ENVIRONMENT.template_from_str(&source)?;
    let instructions = &get_compiled_template(&template).instructions;
    for instruction in (0..).map_while(|index| instructions.get(index)) {
        let (kind, name) = match instruction {
            Instruction::ApplyFilter(name, ..) => ("filter", name),
            Instruction::PerformTest(name, ..) => ("test", name),
            Instruction::CallMethod(name, ..) => return Ok(Some(format!("method `{name}`"))),
            _ => continue,
        };
        let exists = ENVIRONMENT
            .compile_expression_owned(format!("name is {kind}"))?
            .eval(context! { name => *name })?;
        if !exists.is_true() {
            return Ok(Some(format!("{kind} `{name}`")));
        }
    }
    Ok(None)
}

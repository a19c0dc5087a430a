//! Runs a JavaScript module on QuickJS, inside a worker. The engine has no files, network or timers.
//!
//! `prelude.js` defines what a script sees beyond the language, and sorts its results and its errors.

mod host;
mod values;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use rquickjs::{Array, Context, Ctx, Function, Module, Object, Runtime, Value};
use towline_plugin::wire::{Item, Items, kind, put};
use towline_worker::{OUT_OF_MEMORY_CODE, Parent};

use self::values::{Values, bytes_of};
use super::{EXCEPTION, EventItems};
use crate::Fault;
use crate::process::{Callee, serve};

const PRELUDE: &str = include_str!("prelude.js");
/// The engine's stack limit is well within a main thread's stack, so that endless recursion is an exception with a line.
const MAX_STACK_BYTES: usize = 1 << 20;

/// The request that is being answered, from which the context's getters take their values.
type Current = Rc<RefCell<Vec<u8>>>;

/// Whether a script can ask for metadata, which costs a single event more than the script does. A script imports nothing,
/// so it must name the method. One that works the name out gets an error.
pub(crate) fn names_metadata(source: &[u8]) -> bool {
    memchr::memmem::find(source, b"metadata").is_some()
}

/// Loads a module, and answers the node until it goes away. `fixed_time` is a test case's, in milliseconds.
pub(crate) fn run(parent: Parent, name: &str, source: &[u8], fixed_time: Option<i64>) -> io::Result<()> {
    let runtime = Runtime::new().map_err(io::Error::other)?;
    runtime.set_max_stack_size(MAX_STACK_BYTES);
    Context::full(&runtime).map_err(io::Error::other)?.with(|ctx| {
        let mut script = Script::new(ctx, fixed_time).map_err(io::Error::other)?;
        let loaded = script.load(name, source).map(|()| script);
        serve(parent, loaded)
    })
}

struct Script<'js> {
    ctx: Ctx<'js>,
    /// What the prelude gives back.
    prelude: Object<'js>,
    values: Rc<Values<'js>>,
    current: Current,
    exports: Object<'js>,
    has_metadata: bool,
    /// The open transform, and its second argument.
    open: Option<(Function<'js>, Object<'js>)>,
    reply: Vec<u8>,
}

impl<'js> Script<'js> {
    fn new(ctx: Ctx<'js>, fixed_time: Option<i64>) -> rquickjs::Result<Self> {
        let (module, evaluated) = Module::declare(ctx.clone(), "towline:prelude", PRELUDE)?.eval()?;
        evaluated.finish::<()>()?;
        let prelude = module.namespace()?;
        let values = Rc::new(Values::new(&prelude)?);
        let current = Current::default();
        let host = host::functions(&ctx, values.clone(), current.clone())?;
        prelude.get::<_, Function>("install")?.call::<_, ()>((host, fixed_time))?;
        let exports = Object::new(ctx.clone())?;
        Ok(Self {
            ctx,
            prelude,
            values,
            current,
            exports,
            has_metadata: false,
            open: None,
            reply: Vec::new(),
        })
    }

    fn load(&mut self, name: &str, source: &[u8]) -> Result<(), Fault> {
        self.has_metadata = names_metadata(source);
        let evaluate = || {
            let (module, evaluated) = Module::declare(self.ctx.clone(), name, source)?.eval()?;
            evaluated.finish::<()>()?;
            module.namespace()
        };
        self.exports = evaluate().map_err(|error| match self.explain(&error) {
            (_, message, stack) if stack.is_empty() => Fault::contract(message),
            (_, message, stack) => Fault::contract(format!("{message}; {stack}")),
        })?;
        Ok(())
    }

    fn answer(&mut self, request: Item) -> rquickjs::Result<()> {
        match (request.kind, &self.open) {
            (kind::EVENT, Some((transform, context))) => {
                let event = EventItems::of(request);
                let argument = if event.is_for_decoder() {
                    self.values.of(event.bytes)?
                } else {
                    self.values.event(event.fields)?
                };
                let result = transform.call((argument, context.clone()))?;
                self.put_result(result, event.is_for_decoder())?;
            }
            (kind::OPEN, _) => {
                let config = self.values.of(Item { kind: kind::MAP, ..request })?;
                let context =
                    self.prelude.get::<_, Function>("makeContext")?.call((config, self.has_metadata))?;
                self.open = Some((self.exports.get(str::from_utf8(request.name)?)?, context));
            }
            _ => {
                for export in self.exports.props::<String, Value>() {
                    let (name, value) = export?;
                    if value.is_function() {
                        put(&mut self.reply, kind::TEXT, b"", name.as_bytes());
                    }
                }
            }
        }
        Ok(())
    }

    fn put_result(&mut self, result: Value<'js>, is_decoder: bool) -> rquickjs::Result<()> {
        if result.is_string() {
            return bytes_of(result, |text| put(&mut self.reply, kind::TEXT, b"", text));
        }
        let items: Array = self.values.items_of.call((result, is_decoder))?;
        for at in (0..items.len()).step_by(3) {
            let kind: u8 = items.get(at)?;
            let name: Option<String> = items.get(at + 1)?;
            let name = name.unwrap_or_default();
            bytes_of(items.get(at + 2)?, |data| put(&mut self.reply, kind, name.as_bytes(), data))?;
        }
        Ok(())
    }

    /// Whether an error shows a mistake in the script, with its message and its stack. The worker ends if memory has run out.
    fn explain(&self, error: &rquickjs::Error) -> (bool, String, String) {
        if !error.is_exception() {
            return (true, error.to_string(), String::new());
        }
        let explain = || {
            let parts: Array = self.prelude.get::<_, Function>("explain")?.call((self.ctx.catch(),))?;
            rquickjs::Result::Ok((parts.get(0)?, parts.get(1)?, parts.get(2)?))
        };
        explain().unwrap_or_else(|_| std::process::exit(OUT_OF_MEMORY_CODE))
    }
}

impl Callee for Script<'_> {
    fn call(&mut self, request: &[u8]) -> Result<&[u8], Fault> {
        request.clone_into(&mut self.current.borrow_mut());
        self.reply.clear();
        if let Err(error) = self.answer(Items(request).next().unwrap_or_default()) {
            let (is_mistake, message, stack) = self.explain(&error);
            self.reply.clear();
            put(&mut self.reply, kind::STACK, b"", stack.as_bytes());
            put(&mut self.reply, if is_mistake { EXCEPTION } else { kind::ERROR }, b"", message.as_bytes());
        }
        Ok(&self.reply)
    }
}

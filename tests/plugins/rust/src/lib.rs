//! The contract's cases in Rust. The C and Go plugins beside this do the same.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use towline_plugin::{Context, Json, Payload, Timestamp, log};

#[derive(Deserialize)]
struct Typed<'a> {
    text: &'a str,
    flag: bool,
    int: i64,
    uint: u64,
    float: f64,
    #[serde(borrow)]
    time: Timestamp<'a>,
}

fn fields(Typed { text, flag, int, uint, float, time }: Typed) -> String {
    format!("{text}|{flag}|{int}|{uint}|{:016x}|{}|{}", float.to_bits(), time.seconds, time.nanoseconds)
}

#[derive(Debug, Deserialize)]
struct Compound<'a> {
    exact: &'a str,
    raw: &'a [u8],
    list: Vec<i64>,
    absent: Option<bool>,
}

fn compound(Compound { exact, raw, list, absent }: Compound) -> String {
    format!("{exact} {raw:?} {list:?} {absent:?}")
}

#[derive(Deserialize)]
struct Config {
    word: String,
    nested: Nested,
}

#[derive(Deserialize)]
struct Nested {
    numbers: Vec<i64>,
}

fn context((): (), context: &Context<Config>) -> String {
    let (Config { word, nested }, line) = (context.config, context.header("x-line").unwrap_or_default());
    let sum: i64 = nested.numbers.iter().sum();
    format!("{}|{}|{}|{line}|{word}|{sum}", context.map, context.id, context.time.seconds)
}

fn origin((): (), context: &Context) -> String {
    let text = |path| context.metadata(path).unwrap_or("-");
    let size = context.metadata("file.size").unwrap_or(-1);
    format!("{}|{size}|{}|{}", text("file.name"), text("http.headers.X-Line.No"), text("file.name.first"))
}

#[derive(Deserialize)]
struct Several {
    count: i64,
}

fn several(Several { count }: Several) -> Result<Vec<Payload<String>>, String> {
    log(format!("asked for {count}"));
    if count < 0 {
        return Err(format!("cannot make {count} payloads"));
    }
    Ok((1..=count)
        .map(|part| Payload::new(format!("part {part}")).header("X-Part", part.to_string()))
        .collect())
}

#[derive(Deserialize)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    sku: String,
    qty: Option<i32>,
}

fn objects(Order { lines }: Order) -> Vec<String> {
    lines.into_iter().map(|Line { sku, qty }| format!("{sku} {qty:?}")).collect()
}

/// A decoder that gives the fact whose path it is sent.
fn decode_origin(path: &str, context: &Context) -> Json<Origin> {
    Json(Origin { text: context.metadata(path).unwrap_or_default() })
}

#[derive(Serialize)]
struct Origin {
    text: String,
}

fn reverse(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().rev().copied().collect()
}

#[derive(Serialize)]
struct Reading {
    value: u8,
}

fn decode(bytes: &[u8]) -> Vec<Json<Reading>> {
    bytes.iter().map(|&value| Json(Reading { value })).collect()
}

/// Beyond the contract: the ways in which Rust itself can fail.
fn unruly(payload: &str) -> &str {
    thread_local!(static WITH_DESTRUCTOR: RefCell<String> = const { RefCell::new(String::new()) });
    // A panic poisons this, so any later event on the same instance would fail.
    static STATE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _state = (!payload.ends_with("panic")).then(|| STATE.lock().expect("poisoned"));
    WITH_DESTRUCTOR.replace(payload.into());
    match payload.split_once(',') {
        Some((_, "panic" | "poison")) => panic!("the gauge is stuck"),
        Some((_, "abort")) => std::process::abort(),
        Some((_, "grow")) => std::hint::black_box(vec![1_u8; 1 << 30]).clear(),
        _ => {}
    }
    payload
}

towline_plugin::export!(
    fields,
    compound,
    objects,
    context,
    origin,
    several,
    reverse,
    decode,
    decode_origin,
    unruly
);

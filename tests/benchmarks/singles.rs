//! 64 callers with one event in each request, which is how machines send, under each setting that could slow them.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Map, Value};

use crate::load::{Counter, INPUTS, Load, Manner, event};
use crate::plugins::{JAVASCRIPT, PYTHON};
use crate::support::{Authority, Build, Site, free_address};
use crate::{median, rate};

const ROUNDS: usize = 3;
const LOAD: Load = Load { events: 64_000, ..Load::SINGLE };
const PLAIN: &str = "payload: {ascii: }";

/// A name, and what it adds to the transport and to the map.
const SETTINGS: [(&str, &str, &str); 8] = [
    ("plain", "", PLAIN),
    ("the mapping log", "mapping_log: {}", PLAIN),
    ("a WASM plugin", "", "payload: {custom: {plugin: bench.wasm, transform: ascii}}"),
    ("a native plugin", "", "payload: {custom: {plugin: bench.so, transform: ascii}}"),
    ("JavaScript", "", "payload: {custom: {plugin: bench.js, transform: ascii}}"),
    ("Python", "", "payload: {custom: {plugin: bench.py, transform: ascii}}"),
    ("a decoder in JavaScript", "", "decoder: {plugin: bench.js, transform: decode}, payload: {ascii: }"),
    ("store and forward off", "store_and_forward: {enabled: false}", PLAIN),
];

/// The names and the values of an event's fields.
fn fields(number: usize) -> (Vec<String>, Vec<String>) {
    let event: Map<String, Value> = serde_json::from_str(&event(number)).unwrap();
    event.into_iter().map(|(name, value)| (name, value.to_string().replace('"', ""))).unzip()
}

fn csv(number: usize) -> String {
    let (names, values) = fields(number);
    format!("{}\n{}\n", names.join(","), values.join(","))
}

fn xml(number: usize) -> String {
    let (names, values) = fields(number);
    let elements = names.iter().zip(values).map(|(name, value)| format!("<{name}>{value}</{name}>"));
    format!("<event>{}</event>", String::from_iter(elements))
}

fn trusting(site: &Site) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(site.path("ca.pem")).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into()
}

pub fn run() {
    let (site, address) = (Site::empty(), free_address());
    for build in [Build::Wasm, Build::Native] {
        site.stage("tests/plugins/bench", build);
    }
    site.stage_script("bench.js", JAVASCRIPT);
    site.stage_script("bench.py", PYTHON);
    Authority::new().install_server(&site, address);
    let measure = |transport: &str, map: &str, manner: &Manner| {
        _ = std::fs::remove_dir_all(site.path("data"));
        let counter = Counter::up();
        let tls =
            if manner.tls.is_some() { "tls: {cert_file: server.pem, key_file: server.key}" } else { "" };
        let more = format!(
            "listeners: {{in: {{from: {{http: {{bind: '{address}', {tls}}}}}}}}}\n\
             maps: {{torque: {{transport: t, inputs: {INPUTS}, {map}}}}}"
        );
        let to = format!("to: {{http: {{url: 'http://{}/', body: lines}}}}", counter.address);
        site.configure(&format!("{to}, {transport}"), &more);
        let _node = site.start();
        rate(LOAD.events, || {
            LOAD.post_as(address, manner);
            counter.wait_for(LOAD.events);
        })
    };
    let manners = [
        ("TLS", Manner { tls: Some(trusting(&site)), ..Manner::default() }),
        ("an idempotency key", Manner { has_keys: true, ..Manner::default() }),
        ("CSV, with its header", Manner { content_type: "text/csv", write: csv, ..Manner::default() }),
        ("XML", Manner { content_type: "application/xml", write: xml, ..Manner::default() }),
    ];
    let by_settings = SETTINGS.map(|(name, transport, map)| (name, transport, map, Manner::default()));
    let by_manner = manners.map(|(name, manner)| (name, "", PLAIN, manner));
    println!("\n| 64 callers, 1 event a request | Events a second | Share of the first row |\n|---|---|---|");
    let mut plain = None;
    for (name, transport, map, manner) in by_settings.into_iter().chain(by_manner) {
        let rate = median((0..ROUNDS).map(|_| measure(transport, map, &manner)).collect());
        println!("| {name} | {rate:.0} | {:.2} |", rate / *plain.get_or_insert(rate));
    }
}

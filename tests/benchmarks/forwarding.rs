//! The main job, from the first request to the last delivery: beside other forwarders, and under other conditions.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use crate::load::{Counter, INPUTS, Load, usage};
use crate::plugins::JAVASCRIPT;
use crate::products::{Plugin, Product};
use crate::support::{Build, Faults, Site, free_address};
use crate::{median, medians, rate, seconds};

const ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    /// The destination is down until all is queued and the forwarder has been killed. Only the rest is timed.
    Outage,
    Through(Plugin),
}

impl Twist {
    fn plugin(self) -> Plugin {
        if let Self::Through(plugin) = self { plugin } else { Plugin::None }
    }
}

/// Events a second, CPU µs an event, peak MB, and the median wait in ms.
fn forward(site: &Site, product: Product, load: Load, twist: Twist) -> [f64; 4] {
    let (intake, counter) =
        (free_address(), if twist == Twist::Outage { Counter::down() } else { Counter::up() });
    product.configure(site, (intake, counter.address), twist.plugin());
    let (mut running, mut began, mut before) = (product.start(site, intake), Instant::now(), (0.0, 0.0));
    let waits = load.post(intake);
    if twist == Twist::Outage {
        before = usage(running.0.id()).unwrap();
        drop(running);
        counter.start(None);
        began = Instant::now();
        running = product.start(site, intake);
    }
    counter.wait_for(load.events);
    let (events, (cpu, peak)) = (load.events as f64, usage(running.0.id()).unwrap());
    [
        events / began.elapsed().as_secs_f64(),
        (before.0 + cpu) / events * 1e6,
        peak.max(before.1),
        waits[waits.len() / 2],
    ]
}

pub fn beside_peers() {
    let site = Site::empty();
    site.stage("tests/plugins/bench", Build::Wasm);
    site.stage_script("bench.js", JAVASCRIPT);
    let million = Load { events: 1_000_000, ..Load::BATCH };
    let jobs = [
        ("1 caller, 1 event a request", Load::ONE, Twist::None),
        ("64 callers, 1 event a request", Load::SINGLE, Twist::None),
        (
            "the same, through a script",
            Load { events: 96_000, ..Load::SINGLE },
            Twist::Through(Plugin::Script),
        ),
        ("16 callers, 500 events a request", Load::BATCH, Twist::None),
        ("the same, through WASM", million, Twist::Through(Plugin::Wasm)),
        ("the same, through a script", million, Twist::Through(Plugin::Script)),
        ("restart, and drain 2 million", Load::BATCH, Twist::Outage),
    ];
    println!(
        "\n| Job | Product | Events a second | CPU µs an event | Peak MB | Median wait, ms |\n|---|---|---|---|---|---|"
    );
    for (job, load, twist) in jobs {
        let can_run = |product: &Product| product.command(&site).is_some() && product.has(twist.plugin());
        let products = Vec::from_iter(Product::ALL.into_iter().filter(can_run));
        // Taking them in turn spreads the machine's moods over all of them.
        let rounds = [(); ROUNDS]
            .map(|()| Vec::from_iter(products.iter().map(|product| forward(&site, *product, load, twist))));
        for (index, product) in products.into_iter().enumerate() {
            let [rate, cpu, peak, wait] = medians(&rounds.each_ref().map(|round| round[index]));
            let name = ["Towline", "Vector", "Fluent Bit"][product as usize];
            println!("| {job} | {name} | {rate:.0} | {cpu:.1} | {peak:.0} | {wait:.2} |");
        }
    }
    let (file, direct) = (File::create(site.path("synced")).unwrap(), Load::ONE.post(Counter::up().address));
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, 8 << 20).unwrap();
    let sync = |round: u64| {
        seconds(|| file.write_all_at(&[1; 256], round * 256).and_then(|()| file.sync_data()).unwrap()) * 1e3
    };
    println!(
        "\nA write and its sync take {:.2} ms, and a request straight to the destination {:.2} ms.",
        median((0..2000).map(sync).collect()),
        median(direct)
    );
}

fn configure(site: &Site, transport: &str, map: &str, more: &str) {
    _ = std::fs::remove_dir_all(site.path("data"));
    site.configure(transport, &format!("maps: {{torque: {{inputs: {INPUTS}, {map}}}}}\n{more}"));
}

pub fn with_settings(site: &Site, settings: &str, load: Load) -> f64 {
    let (counter, payload) =
        (Counter::up(), if settings.contains("custom_payload") { "" } else { "payload: {ascii: }" });
    configure(site, &format!("{}, {settings}", counter.to()), &format!("transport: t, {payload}"), "");
    let node = site.start();
    rate(load.events, || {
        load.post(node.address);
        counter.wait_for(load.events);
    })
}

fn unbatched(site: &Site) -> f64 {
    let (counter, load) = (Counter::up(), Load { events: 64_000, ..Load::BATCH });
    configure(site, &counter.to().replace(", body: lines", ""), "transport: t, payload: {ascii: }", "");
    let node = site.start();
    rate(load.events, || {
        load.post(node.address);
        counter.wait_for(load.events);
    })
}

/// Each event goes to so many transports, all with one destination.
fn fanned_out(site: &Site, transports: usize, load: Load) -> f64 {
    let (counter, names) =
        (Counter::up(), Vec::from_iter((0..transports).map(|number| format!("t{number}"))));
    let all = Vec::from_iter(names.iter().map(|name| format!("{name}: {{{}}}", counter.to()))).join(", ");
    configure(
        site,
        &counter.to(),
        &format!("transport: [{}], payload: {{ascii: }}", names.join(", ")),
        &format!("transports: {{{all}}}"),
    );
    let node = site.start();
    rate(load.events, || {
        load.post(node.address);
        counter.wait_for(transports * load.events);
    })
}

/// The 99th percentile of the waits, with no backlog and then while one drains.
fn during_a_drain(site: &Site) -> [f64; 2] {
    let (counter, load) = (Counter::up(), Load { events: 48_000, ..Load::SINGLE });
    configure(site, &counter.to(), "transport: t, payload: {ascii: }", "");
    let node = site.start();
    let slowest = || load.post(node.address)[load.events * 99 / 100];
    let calm = slowest();
    site.ok("transport stop t");
    Load { events: 10_000_000, ..Load::BATCH }.post(node.address);
    site.ok("transport start t");
    let draining = slowest();
    assert!(site.transport()["depth"].as_u64() > Some(100_000), "the backlog was gone too soon");
    [calm, draining]
}

/// Maps that remember, beside a plain one.
pub fn with_state() {
    let (site, mut slow) = (Site::empty(), Site::empty());
    Faults::install(&mut slow).on("slow-sync");
    let maps = [
        ("a plain map", "payload: {ascii: }"),
        (
            "`$sequence`",
            "payload: {ascii: {fields: [$sequence, serial, station, part, count, torque, angle, ok, operator, time]}}",
        ),
        (
            "`previous`",
            "previous: {key: station}, compute: {step: count - previous.count if previous else 0}, payload: {ascii: }",
        ),
        ("`on_change`", "on_change: {}, payload: {ascii: }"),
    ];
    let loads = [
        (&site, Load::SINGLE),
        (&slow, Load { events: 6400, ..Load::SINGLE }),
        (&site, Load { events: 1_000_000, ..Load::BATCH }),
    ];
    let measure = |map: &str, (site, load): (&Site, Load)| {
        configure(site, &Counter::up().to(), &format!("transport: t, {map}"), "");
        let node = site.start();
        rate(load.events, || _ = load.post(node.address))
    };
    let rounds = [(); ROUNDS].map(|()| maps.map(|(_, map)| loads.map(|load| measure(map, load))));
    println!(
        "\n| Events accepted a second | 64 callers, 1 a request | with 10 ms a sync | 16 callers, 500 a request |\n|---|---|---|---|"
    );
    for (index, (name, _)) in maps.iter().enumerate() {
        let [single, slow, batch] = medians(&rounds.map(|round| round[index]));
        println!("| {name} | {single:.0} | {slow:.0} | {batch:.0} |");
    }
}

pub fn variants() {
    let (site, mut slow) = (Site::empty(), Site::empty());
    site.stage("tests/plugins/bench", Build::Native);
    Faults::install(&mut slow).on("slow-sync");
    let names = [
        "16 callers, 500 events a request",
        "the same, with the default of one message in each outgoing request",
        "the same as the first, with the mapping log",
        "the same as the first, through a native plugin",
        "the same as the first, to 200 transports, in messages a second",
        "64 callers, 1 event a request, to 3 transports, with 10 ms a sync",
    ];
    let round = |()| {
        let [plain, logged, native] =
            ["", "mapping_log: {}", "custom_payload: {plugin: bench.so, transform: ascii}"]
                .map(|settings| with_settings(&site, settings, Load::BATCH));
        let wide = 200.0 * fanned_out(&site, 200, Load { events: 32_000, ..Load::BATCH });
        [
            plain,
            unbatched(&site),
            logged,
            native,
            wide,
            fanned_out(&slow, 3, Load { events: 12_800, ..Load::SINGLE }),
        ]
    };
    println!("\n| Load | Events a second |\n|---|---|");
    names
        .iter()
        .zip(medians(&[(); ROUNDS].map(round)))
        .for_each(|(name, rate)| println!("| {name} | {rate:.0} |"));
    let [calm, draining] = medians(&[(); ROUNDS].map(|()| during_a_drain(&site)));
    println!(
        "\nOf 64 callers' waits, 99% are within {calm:.1} ms, and within {draining:.1} ms while 10 million drain."
    );
}

//! What a service manager hears from the node, and what many transports cost it.

use std::os::unix::net::UnixDatagram;

use crate::support::*;

#[test]
fn systemd_hears_that_the_node_is_ready_alive_and_stopping() {
    let site = Site::new("to: {file: {path: out}}");
    let manager = UnixDatagram::bind(site.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let socket = site.path("notify").display().to_string();
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        "WATCHDOG_PID=$$ WATCHDOG_USEC=40000 exec \"$0\" run 2>stderr",
        env!("CARGO_BIN_EXE_towline"),
    ]);
    let node = Node::adopt(command.env("NOTIFY_SOCKET", socket).current_dir(site.path("")).spawn().unwrap());
    let mut heard = std::iter::repeat_with(|| {
        let mut buffer = [0; 64];
        let length = manager.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
    });
    assert_eq!(Vec::from_iter(heard.by_ref().take(4)), ["READY=1", "WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1"]);
    std::thread::scope(|scope| {
        scope.spawn(|| node.stop());
        assert!(heard.take(10_000).any(|word| word == "STOPPING=1"));
    });
}

#[test]
fn many_transports_share_threads_and_a_reload_ends_those_that_are_left_over() {
    let (site, sink) = (Site::empty(), Sink::up());
    let names = Vec::from_iter((0..200).map(|number| format!("t{number}")));
    let transports = Vec::from_iter(names.iter().map(|name| format!("{name}: {{{}}}", sink.to("lines"))));
    let map = format!(
        "{{transport: [{}], inputs: {{n: int64, text: string}}, payload: {{ascii: }}}}",
        names.join(", ")
    );
    site.configure(
        &sink.to("lines"),
        &format!("transports: {{{}}}\nmaps: {{all: {map}}}", transports.join(", ")),
    );
    let node = site.start();
    assert_eq!(node.post("/maps/all", events(0..1)).status(), 202);
    assert_eq!(sink.wait_for(200).len(), 200);
    let names_of_threads = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", node.child.id())).unwrap().flatten();
        let names = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok());
        Vec::from_iter(names.filter(|name| name.starts_with('t') && !name.starts_with("to")))
    };
    assert_eq!(names_of_threads().len(), 32);
    site.configure(&sink.to("lines"), "");
    site.ok("reload");
    eventually("one thread is left", || names_of_threads().len() == 1);
    node.accept(1..2);
    assert_eq!(sink.wait_for(201).len(), 201);
}

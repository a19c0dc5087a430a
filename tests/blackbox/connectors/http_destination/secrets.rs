//! Keys in a destination's settings: they are not printed, and cross the network in the clear only if that is asked for.

use std::io::Write;

use crate::support::*;

const KEY: &str = "S3CR3T-t0ken";

/// All that the commands print, and the files that the node logs to.
fn all_that_is_printed(site: &Site) -> String {
    let mut printed = site.read("stderr") + &site.read("data/logs/exceptions.log");
    let commands = [
        "check",
        "status",
        "status --json",
        "status --check",
        "validate",
        "validate --json",
        "log show --format story",
        "log show --json",
        "queue browse DEAD.LETTER --json",
        "queue browse NODE.EVENTS",
    ];
    for command in commands {
        let output = site.run(command);
        printed += &(output.stdout + &output.stderr);
    }
    printed
}

#[test]
fn what_a_variable_or_a_file_puts_in_a_url_is_sent_and_never_printed() {
    let address = free_address();
    serve(address, None, |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            let status = if request.first_line.contains(KEY) { "400 Bad" } else { "404 No" };
            let body = format!("{} {}", request.first_line, request.first_line.replace('/', "\\/"));
            let body = if request.first_line.starts_with("HEAD") { "" } else { &body };
            _ = write!(stream.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    let cases = [
        (format!("http: {{url: 'http://{address}/services/${{KEY}}'}}"), "/services/***"),
        (format!("http: {{url: 'http://{address}/bot${{file:key}}/send/{{{{ n }}}}'}}"), "/***/send/"),
        ("http: {url: '${WHOLE}'}".into(), "/***/***"),
        ("wmq_rest: {url: '${WHOLE}/', manager: QM1, queue: Q}".into(), "/***/***/ibmmq/"),
    ];
    for (to, shown) in cases {
        let mut site = Site::new(&format!("to: {{{to}}}, mapping_log: {{}}"));
        site.write("key", KEY);
        site.set_env("KEY", KEY);
        site.set_env("WHOLE", &format!("http://{address}/hooks/{KEY}"));
        let node = site.start();
        node.accept(0..1);
        site.wait_for_event("dead_lettered", "t");
        let printed = all_that_is_printed(&site);
        assert!(!printed.contains("S3CR3T"), "{printed}");
        assert_has(&printed, &[&format!("http://{address}{shown}"), "400 Bad", "POST /"]);
    }
}

#[test]
fn a_password_is_not_printed_though_the_server_quotes_it_with_escapes() {
    let address = free_address();
    serve(address, None, |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            let body = r"S3CR3T\u00f6\/\u003c, S3CR3T%C3%B6%2F%3C or S3CR3T&#246;/&lt; is wrong";
            let body = if request.first_line.starts_with("HEAD") { "" } else { body };
            _ = write!(stream.get_mut(), "HTTP/1.1 400 Bad\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    let auth = "auth: {basic: {user: app, password: '${KEY}'}}";
    let mut site =
        Site::new(&format!("to: {{http: {{url: 'http://{address}/', {auth}}}}}, mapping_log: {{}}"));
    site.set_env("KEY", "S3CR3Tö/<");
    let node = site.start();
    node.accept(0..1);
    site.wait_for_event("dead_lettered", "t");
    let printed = all_that_is_printed(&site);
    assert!(!printed.contains("S3CR3T") && printed.contains("***, *** or *** is wrong"), "{printed}");
}

#[test]
fn a_variable_in_a_topic_or_a_user_is_shown_by_its_name_and_a_host_by_its_value() {
    let address = free_address();
    let mqtt = format!("host: '${{HOST}}', port: {}, user: '${{KEY}}', topic: 'in/${{KEY}}'", address.port());
    let mut site = Site::empty();
    let listener =
        format!("listeners: {{sub: {{from: {{mqtt: {{{mqtt}, client_id: '${{KEY}}', map: m}}}}}}}}");
    site.configure(&format!("to: {{mqtt: {{{mqtt}}}}}, mapping_log: {{}}"), &listener);
    site.set_env("KEY", KEY);
    site.set_env("HOST", &address.ip().to_string());
    let node = site.start();
    node.accept(0..1);
    site.wait_for_event("store_and_forward_entered", "t");
    let printed = all_that_is_printed(&site);
    assert!(!printed.contains("S3CR3T"), "{printed}");
    assert_has(&printed, &[&format!("in/${{KEY}} on {address}")]);
}

/// `check` connects to nothing, so these names are never looked up.
fn site_to(to: &str) -> Site {
    let mut site = Site::new(&format!("to: {{{to}}}"));
    site.set_env("KEY", KEY);
    site.set_env("HOST", "mes.invalid");
    site.set_env("TYPE", "text/csv");
    site.set_env("PLAIN", "http://mes.invalid/api/v2/results?plant=1");
    site.set_env("HOOK", &format!("http://mes.invalid/hooks/{KEY}"));
    site
}

#[test]
fn a_key_crosses_the_network_in_the_clear_only_if_that_is_asked_for() {
    let with_header = |header: &str| format!("http: {{url: 'http://mes.invalid/', headers: {{{header}}}}}");
    let wmq = "manager: QM1, queue: Q, user: app, password: word";
    let cases = [
        with_header("X-Api-Key: word"),
        with_header("Authorization: 'Splunk {{ text }}'"),
        with_header("Cookie: a=word"),
        with_header("X-Anything: '${KEY}'"),
        "http: {url: 'http://mes.invalid/in?apiKey=word'}".into(),
        "http: {url: 'http://mes.invalid/in?a=1&p=${KEY}'}".into(),
        "http: {url: 'http://${HOST}/in/${KEY}'}".into(),
        "http: {url: '${HOOK}'}".into(),
        "http: {url: 'http://localhost/${KEY}', connections: 'localhost,mes.invalid'}".into(),
        format!("wmq: {{host: mq.invalid, channel: C, {wmq}}}"),
        format!("wmq: {{host: mq.invalid, channel: C, tls: {{cipher: TLS_RSA_WITH_NULL_SHA256}}, {wmq}}}"),
        format!("wmq_rest: {{url: 'http://mq.invalid', {wmq}}}"),
    ];
    for to in cases {
        let said = site_to(&to).fails(2, "check");
        assert_has(&said, &["in the clear", "password_in_clear"]);
        assert!(!said.contains("S3CR3T") && !said.contains("=word") && !said.contains(": word"), "{said}");
        site_to(&to.replacen('{', "{password_in_clear: true, ", 1)).ok("check");
    }
    let site = site_to("file: {path: out}");
    site.extend(&format!(
        "listeners: {{mq: {{from: {{wmq: {{host: mq.invalid, channel: C, map: m, {wmq}}}}}}}}}"
    ));
    assert_has(&site.fails(2, "check"), &["listeners.mq", "in the clear"]);
}

#[test]
fn ordinary_headers_and_addresses_need_no_tls() {
    let headers = "Content-Type: '${TYPE}', X-Plant: north, X-Routing-Key: line1, X-Part-Key: '{{ text }}'";
    let cases = [
        format!(
            "http: {{url: 'http://${{HOST}}/in/{{{{ n }}}}?plant=1&key={{{{ n }}}}', headers: {{{headers}}}}}"
        ),
        "http: {url: '${PLAIN}'}".into(),
        "http: {url: 'https://mes.invalid/${KEY}', headers: {X-Api-Key: word}}".into(),
        "wmq: {host: mq.invalid, channel: C, manager: QM1, queue: Q, user: app, password: word, tls: {}}"
            .into(),
        "wmq_rest: {url: 'http://mq.invalid', manager: QM1, queue: Q}".into(),
    ];
    for to in cases {
        site_to(&to).ok("check");
    }
}

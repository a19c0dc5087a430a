//! The Debian package, unpacked outside the checkout.

use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs dpkg-dev, and the toolchains of the example plugins"]
fn the_package_has_its_parts_and_its_binary_does_the_main_job() {
    let (root, site) = (Site::empty(), Site::empty());
    let built = output_of(
        Command::new(repository().join("host/cli/debian/build")).arg(env!("CARGO_BIN_EXE_towline")),
    );
    output_of(Command::new("dpkg-deb").args(["--extract", built.trim()]).arg(root.path("")));
    for part in [
        "lib/systemd/system/towline.service",
        "usr/share/man/man1/towline.1.gz",
        "usr/share/bash-completion/completions/towline",
        "usr/share/doc/towline/docs/settings.md",
        "usr/share/towline/plugins/dbapi.py",
        "usr/share/towline/plugins/s7.py",
    ] {
        assert!(root.path(part).metadata().is_ok_and(|file| file.len() > 0), "{part}");
    }

    let towline = |arguments: &str| {
        output_of(
            Command::new(root.path("usr/bin/towline")).args(arguments.split(' ')).current_dir(site.path("")),
        )
    };
    towline(&format!("check --config {}", root.path("etc/towline/towline.yaml").display()));
    for name in ["cloudevents", "crc_frame", "fixed_width", "influx_line"] {
        let module = root.path(&format!("usr/share/towline/plugins/{name}.wasm"));
        let cases = repository().join(format!("plugins/{name}/cases"));
        towline(&format!("plugin test {} --cases {}", module.display(), cases.display()));
    }
    towline("init");
    assert_has(&towline("send torque maps/torque.sample.jsonl"), &["mes: 5 delivered"]);
}

//! OPC UA and Modbus, with the handshake, against asyncua and pymodbus.

use std::io;

use rustix::process::Signal;
use towline_conformance::{Case, Credentials, FarEnd, Guarantee, Profile, Route, Settings};

use super::{check_source, host_and_port};
use crate::support::*;

struct Plc {
    name: &'static str,
    server: Server,
    relay: Relay,
}

impl Plc {
    fn new(name: &'static str) -> Self {
        let server = Server::down(name, &Authority::new());
        Self { name, relay: Relay::to(server.address).unwrap(), server }
    }
}

impl FarEnd for Plc {
    fn profile(&self) -> Profile {
        let profile = Profile::new(self.name, Guarantee::ExactlyOnce, Route::NodeDials(self.relay.clone()));
        if self.name == "pymodbus" {
            profile.except(&[Case::BadLogin], "Modbus has no login")
        } else {
            profile
        }
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        Settings::new(if self.name == "pymodbus" {
            format!(
                "{{modbus: {{{}, map: m, timeout: 2s, poll: 2ms, trigger: {{tag: {{holding: 0}}, ack: {{holding: 1}}}}, \
                 tags: {{n: {{holding: 10, type: string, length: 20}}, text: {{holding: 20, type: string, length: 20}}}}}}}}",
                host_and_port(self.relay.address)
            )
        } else {
            format!(
                "{{opcua: {{url: 'opc.tcp://{}', security: none, user: app, password: {}, map: m, timeout: 2s, poll: 2ms, \
                 trigger: {{tag: 'nsu=urn:plc;s=Count', ack: 'nsu=urn:plc;s=Ack'}}, \
                 tags: {{n: 'nsu=urn:plc;s=N', text: 'nsu=urn:plc;s=Text'}}}}}}",
                self.relay.address,
                credentials.password()
            )
        })
    }

    fn start(&mut self) -> io::Result<()> {
        self.server.start();
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.server.end(Signal::KILL);
        Ok(())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.server.make_parts(&(records.join("\n") + "\n"));
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(Some((self.server.home.read("parts").lines().count() - self.server.acknowledged().len()) as u64))
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn modbus() {
    check_source(Plc::new("pymodbus"));
}

#[cfg(feature = "opcua")]
#[test]
#[ignore = "needs `tests/servers install`"]
fn opcua() {
    check_source(Plc::new("asyncua"));
}

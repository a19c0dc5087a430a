//! Towline and its peers, each set up for one job: JSON over HTTP, through a queue on disk, and out over HTTP.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::load::INPUTS;
use crate::support::{Site, spin_until};

/// Makes the same line as the benchmarks' JavaScript.
const LUA: &str = r#"function ascii(tag, time, e)
  local values = {e.serial, e.station, e.part, e.count, e.torque, e.angle, tostring(e.ok), e.operator, e.time}
  return 2, time, {line = table.concat(values, ",")}
end"#;

/// What each event goes through.
#[derive(Clone, Copy, PartialEq)]
pub enum Plugin {
    None,
    Wasm,
    /// JavaScript in Towline, and Lua in Fluent Bit.
    Script,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Towline,
    Vector,
    FluentBit,
}

/// Dropping it is `kill -9`.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Product {
    pub const ALL: [Self; 3] = [Self::Towline, Self::Vector, Self::FluentBit];

    /// Whether it has a plugin of this kind that does the same work as Towline's.
    pub fn has(self, plugin: Plugin) -> bool {
        self == Self::Towline || plugin == Plugin::None || (self, plugin) == (Self::FluentBit, Plugin::Script)
    }

    /// How to run it, if it is there.
    pub fn command(self, site: &Site) -> Option<Command> {
        let variable = match self {
            Self::Towline => return Some(site.command("run")),
            Self::Vector => "VECTOR",
            Self::FluentBit => "FLUENT_BIT",
        };
        let mut command = Command::new(std::env::var_os(variable)?);
        command.args(["--quiet", "--config", "peer.yaml"]).current_dir(site.path(""));
        Some(command)
    }

    pub fn start(self, site: &Site, intake: SocketAddr) -> Running {
        let running =
            Running(self.command(site).unwrap().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        spin_until("it listens", || TcpStream::connect(intake).is_ok());
        running
    }

    /// Towline's plugins must have been staged.
    pub fn configure(self, site: &Site, (intake, outlet): (SocketAddr, SocketAddr), plugin: Plugin) {
        _ = std::fs::remove_dir_all(site.path("data"));
        std::fs::create_dir(site.path("data")).unwrap();
        let data = site.path("data").display().to_string();
        match self {
            Self::Towline => {
                let payload = match plugin {
                    Plugin::None => "ascii: ",
                    Plugin::Wasm => "custom: {plugin: bench.wasm, transform: ascii}",
                    Plugin::Script => "custom: {plugin: bench.js, transform: ascii}",
                };
                let to = format!(
                    "{{to: {{http: {{url: 'http://{outlet}/', body: lines}}}}, store_and_forward: {{max_storage: 8GB}}}}"
                );
                let maps =
                    format!("maps: {{torque: {{transport: t, inputs: {INPUTS}, payload: {{{payload}}}}}}}");
                site.write("towline.yaml", format!("listeners: {{in: {{from: {{http: {{bind: '{intake}'}}}}}}}}\ntransports: {{t: {to}}}\n{maps}"));
            }
            Self::Vector => {
                let lines = "framing: {method: newline_delimited}";
                let source = format!(
                    "{{type: http_server, address: '{intake}', path: /maps/torque, {lines}, decoding: {{codec: json}}}}"
                );
                let encoding = "encoding: {codec: csv, csv: {fields: [serial, station, part, count, torque, angle, ok, operator, time]}}";
                let keeping = "acknowledgements: {enabled: true}, buffer: {type: disk, max_size: 8000000000}, batch: {max_bytes: 1000000, timeout_secs: 0.05}";
                let sink = format!(
                    "{{type: http, inputs: [in], uri: 'http://{outlet}/', healthcheck: {{enabled: false}}, {lines}, {encoding}, {keeping}}}"
                );
                site.write(
                    "peer.yaml",
                    format!("data_dir: {data}\nsources: {{in: {source}}}\nsinks: {{out: {sink}}}"),
                );
            }
            Self::FluentBit => {
                site.write("ascii.lua", LUA);
                let storage = format!(
                    "storage.path: {data}, storage.max_chunks_up: 4096, storage.backlog.mem_limit: 1G"
                );
                let input = format!(
                    "name: http, listen: {}, port: {}, storage.type: filesystem",
                    intake.ip(),
                    intake.port()
                );
                let lua = "filters: [{name: lua, match: '*', script: ascii.lua, call: ascii}], ";
                let filter = if plugin == Plugin::Script { lua } else { "" };
                let manner = "format: json_lines, json_date_key: false, retry_limit: no_limits, log_response_payload: false";
                let output = format!(
                    "name: http, match: '*', host: {}, port: {}, {manner}",
                    outlet.ip(),
                    outlet.port()
                );
                let service =
                    format!("service: {{flush: 0.05, scheduler.base: 1, scheduler.cap: 2, {storage}}}");
                site.write(
                    "peer.yaml",
                    format!(
                        "{service}\npipeline: {{inputs: [{{{input}}}], {filter}outputs: [{{{output}}}]}}"
                    ),
                );
            }
        }
    }
}

//! Reads and writes a device, one request at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_modbus::client::{Client, Context, tcp};
use tokio_modbus::{ExceptionCode, Request, Response, Slave};
use towline_connector::{Failure, FailureKind, Trace, async_trait};
use towline_machine::{Levels, Machine, Protocol, Reading, Signal};
use towline_net::Endpoint;

use crate::plan::{Plan, Read};
use crate::tag::{Kind, Order, Table, Tag};

/// `validate` shows this many tags in each order of bytes.
const SHOWN_ORDERS: usize = 20;

/// A device, and what is read there.
pub(crate) struct Device {
    pub endpoint: Endpoint,
    pub unit: u8,
    pub timeout: Duration,
    pub data: Plan,
    /// The trigger and then its acknowledgement, or nothing.
    pub levels: Plan,
    pub error: Option<Tag>,
}

pub(crate) struct Modbus(pub Arc<Device>);

#[async_trait]
impl Protocol for Modbus {
    fn address(&self) -> String {
        format!("unit {} on {}", self.0.unit, self.0.endpoint.address)
    }

    async fn connect(&self, trace: &mut Trace) -> Result<Box<dyn Machine>, Failure> {
        let context = tcp::attach_slave(self.0.endpoint.reach(trace).await?, Slave(self.0.unit));
        Ok(Box::new(Connection {
            client: Requests { context, timeout: self.0.timeout },
            device: self.0.clone(),
        }))
    }
}

struct Connection {
    client: Requests,
    device: Arc<Device>,
}

/// Every failure ends the connection, since a late answer would pass for that of the next request.
struct Requests {
    context: Context,
    timeout: Duration,
}

impl Requests {
    /// `describe` says what the request is for, if it fails.
    async fn call(
        &mut self,
        request: Request<'_>,
        describe: impl Fn() -> String,
    ) -> Result<Response, Failure> {
        match timeout(self.timeout, self.context.call(request)).await {
            Ok(Ok(Ok(response))) => Ok(response),
            Ok(Ok(Err(code))) => Err(refusal(code, &describe())),
            Ok(Err(tokio_modbus::Error::Transport(_))) => {
                // When the device hangs up, the library gives whichever error the thread last had.
                Err(Failure::new(
                    FailureKind::LinkDown,
                    "the connection broke, or the answer is not Modbus TCP",
                ))
            }
            Ok(Err(tokio_modbus::Error::Protocol(_))) => Err(out_of_step()),
            Err(_) => {
                Err(Failure::new(FailureKind::LinkDown, format!("no answer within {:?}", self.timeout))
                    .hint("the device is hung, has another `unit`, or does not speak Modbus TCP"))
            }
        }
    }

    async fn read(&mut self, read: &Read, tags: &[Tag]) -> Result<Vec<u16>, Failure> {
        let Read { table, addresses, values } = read;
        let (start, count) = (addresses.start as u16, addresses.len() as u16);
        let request = match table {
            Table::Holding => Request::ReadHoldingRegisters(start, count),
            Table::Input => Request::ReadInputRegisters(start, count),
            Table::Coil => Request::ReadCoils(start, count),
            Table::Discrete => Request::ReadDiscreteInputs(start, count),
        };
        let describe = || {
            let (first, last) = (values[0].tag, values[values.len() - 1].tag);
            let others = if first == last { String::new() } else { format!(" to {}", tags[last].name) };
            format!("read {table} {start} to {} ({}{others})", addresses.end - 1, tags[first].name)
        };
        let registers = match self.call(request, describe).await? {
            Response::ReadHoldingRegisters(registers) | Response::ReadInputRegisters(registers) => registers,
            // Bits come in whole bytes.
            Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => {
                bits.into_iter().take(count.into()).map(u16::from).collect()
            }
            _ => Vec::new(),
        };
        if registers.len() == addresses.len() { Ok(registers) } else { Err(out_of_step()) }
    }

    /// The registers of each of a plan's tags.
    async fn read_all(&mut self, plan: &Plan) -> Result<Vec<Vec<u16>>, Failure> {
        let mut of_tags = vec![Vec::new(); plan.tags.len()];
        for read in &plan.reads {
            let registers = self.read(read, &plan.tags).await?;
            for slot in &read.values {
                let start = (slot.addresses.start - read.addresses.start) as usize;
                of_tags[slot.tag].extend_from_slice(&registers[start..start + slot.addresses.len()]);
            }
        }
        Ok(of_tags)
    }
}

#[async_trait]
impl Machine for Connection {
    async fn read(&mut self) -> Result<Vec<Reading>, Failure> {
        let plan = &self.device.data;
        let registers = self.client.read_all(plan).await?;
        Ok(plan.tags.iter().zip(registers).map(|(tag, registers)| tag.decode(&registers)).collect())
    }

    async fn levels(&mut self) -> Result<Levels, Failure> {
        let plan = &self.device.levels;
        let registers = self.client.read_all(plan).await?;
        let [trigger, ack] = [0, 1].map(|index| plan.tags[index].level(&registers[index]));
        Ok(Levels { trigger, ack, is_bit: plan.tags[0].kind == Kind::Bool })
    }

    async fn write(&mut self, signal: Signal, level: i64) -> Result<(), Failure> {
        let tag = match signal {
            Signal::Ack => self.device.levels.tags.last(),
            Signal::Error => self.device.error.as_ref(),
        };
        let Some(tag) = tag else { return Ok(()) };
        let registers = tag.encode(level);
        let request = match (tag.table, &registers[..]) {
            (Table::Coil, _) => Request::WriteSingleCoil(tag.address, level != 0),
            (_, [register]) => Request::WriteSingleRegister(tag.address, *register),
            (_, registers) => Request::WriteMultipleRegisters(tag.address, registers.into()),
        };
        let describe = || format!("write {} {} ({})", tag.table, tag.address, tag.name);
        self.client.call(request, describe).await.map(drop)
    }

    /// Shows the wider numbers in each order of bytes, since manuals seldom say which one a device has.
    async fn probe(&mut self, trace: &mut Trace) -> Result<(), Failure> {
        trace.begin("order");
        let plan = &self.device.data;
        let tags = plan.tags.iter().zip(self.client.read_all(plan).await?);
        for (tag, registers) in
            tags.filter(|(tag, _)| tag.kind != Kind::String && tag.width() > 1).take(SHOWN_ORDERS)
        {
            let readings = [Order::Abcd, Order::Cdab, Order::Badc, Order::Dcba].map(|order| {
                let value = Tag { order, count: None, ..tag.clone() }.decode(&registers).value;
                format!("{} {value}", format!("{order:?}").to_uppercase())
            });
            trace.pass(format!("{} would be {}", tag.name, readings.join(", ")));
            trace.begin("order");
        }
        Ok(())
    }
}

fn out_of_step() -> Failure {
    Failure::new(FailureKind::LinkDown, "the answer does not fit the request")
        .hint("a gateway has mixed up its answers, or the device has another `unit`")
}

fn refusal(code: ExceptionCode, what: &str) -> Failure {
    let failure = |kind| Failure::new(kind, format!("the device refuses to {what}: {code}"));
    match code {
        ExceptionCode::IllegalDataAddress => failure(FailureKind::Misconfigured)
            .hint("addresses count from 0, so a manual's 40011 is `holding: 10`"),
        ExceptionCode::IllegalFunction => {
            failure(FailureKind::Misconfigured).hint("it has no such table, or forbids writes")
        }
        ExceptionCode::GatewayPathUnavailable | ExceptionCode::GatewayTargetDevice => {
            failure(FailureKind::LinkDown)
                .hint("the device behind the gateway is down, or has another `unit`")
        }
        _ => failure(FailureKind::NotNow),
    }
}

//! `corewise agent`: executes the commands on its standard input, and stops everything when that closes or times out.

mod channel;
mod generator;
mod monitor;
mod scratch;
mod server;
mod setup;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::channel::ControlChannel;
use self::generator::GeneratorRole;
use self::scratch::Scratch;
use self::server::ServerRole;
use crate::protocol::{AgentCommand, internal};

/// Returns when the controller disconnects or `cancelled` is set, after stopping the stacks, removing their files and
/// restoring the host.
pub fn serve(cancelled: &Arc<AtomicBool>) -> io::Result<()> {
    let Some(channel) = ControlChannel::open(cancelled)? else { return Ok(()) };
    let scratch = Scratch::default();
    let (mut server, mut generator) = (ServerRole::new(cancelled), GeneratorRole::new(&scratch));
    while let Some(command) = channel.next() {
        match command {
            AgentCommand::Query(query) => channel.reply(query.run()),
            AgentCommand::Restore => channel.reply(server.restore()),
            AgentCommand::Retain(slots) => {
                generator.retain(&slots);
                server.retain(&slots);
                channel.reply(Ok(()));
            }
            AgentCommand::Deploy(slot, next) => channel.reply(server.deploy(slot, next.0, &next.1)),
            AgentCommand::Start(slot, reservations) => channel.reply(server.start(slot, &reservations)),
            AgentCommand::Activate(slot) => channel.reply(server.activate(slot)),
            AgentCommand::Watch(slot, spec) => channel.finish_trial(server.watch(slot, &spec, &channel)),
            AgentCommand::Go(_) => channel.reply::<()>(Err(internal("an agent was told to begin before it was ready"))),
            AgentCommand::Count(slots) => {
                server.count(&slots);
                channel.reply(Ok(()));
            }
            AgentCommand::Report(slot, load) => channel.reply(server.report(slot, load)),
            AgentCommand::File { path, bytes } => generator.receive(path, &bytes),
            AgentCommand::SetTarget(slot, load_target) => channel.reply(generator.set_target(slot, *load_target)),
            AgentCommand::Prepare(slot, spec, loops, from) => {
                channel.reply(generator.prepare(slot, &spec, &loops, &from, &channel));
            }
            AgentCommand::Send(slot, turn, time, from) => {
                let start = time.and_then(|time| channel.instant(time));
                channel.reply(generator.send(slot, turn, start, &from, &channel));
            }
            AgentCommand::Finish(slot) => channel.reply(generator.finish(slot, &channel)),
            AgentCommand::Ping(_) | AgentCommand::Setup(..) | AgentCommand::Stop(_) | AgentCommand::EndEarly => {}
        }
    }
    drop(generator);
    let restored = server.end();
    drop(scratch);
    // If the controller is gone, the error can only go to standard error.
    if channel.end(restored.clone()) { Ok(()) } else { restored.map_err(io::Error::other) }
}

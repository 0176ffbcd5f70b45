//! `corewise agent`: executes the commands on its standard input, and stops everything when that closes or times out.

mod channel;
mod generator;
mod monitor;
mod scratch;
mod server;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::channel::ControlChannel;
use self::generator::GeneratorRole;
use self::scratch::Scratch;
use self::server::ServerRole;
use crate::protocol::{AgentCommand, internal};

/// Returns when the controller disconnects or `cancelled` is set, after stopping the stack, removing its files and
/// restoring the host.
pub fn serve(cancelled: &Arc<AtomicBool>) -> io::Result<()> {
    let Some(channel) = ControlChannel::open(cancelled)? else { return Ok(()) };
    let scratch = Scratch::default();
    let (mut server, mut generator) = (ServerRole::new(&scratch, cancelled), GeneratorRole::new(&scratch));
    while let Some(command) = channel.next() {
        match command {
            AgentCommand::Query(query) => channel.reply(query.run()),
            AgentCommand::Restore => channel.reply(server.restore()),
            AgentCommand::Deploy(next) => channel.reply(server.deploy(next.map(|next| *next))),
            AgentCommand::Start(reservations) => channel.reply(server.start(&reservations)),
            AgentCommand::Watch(spec) => channel.finish_trial(server.watch(&spec, &channel)),
            AgentCommand::File { path, bytes } => generator.receive(path, &bytes),
            AgentCommand::SetTarget(load_target) => channel.reply(generator.set_target(*load_target)),
            AgentCommand::Prepare(spec, loops, from) => {
                channel.finish_trial(generator.run(*spec, loops, from, &channel))
            }
            AgentCommand::Go(_) => channel.reply::<()>(Err(internal("an agent was told to begin before it was ready"))),
            AgentCommand::Ping(_) | AgentCommand::Stop { .. } | AgentCommand::EndEarly => {}
        }
    }
    let restored = server.end();
    drop(generator);
    drop(scratch);
    // If the controller is gone, the error can only go to standard error.
    if channel.end(restored.clone()) { Ok(()) } else { restored.map_err(io::Error::other) }
}

//! The transport and the proxy against real processes and loopback sockets, judged by what the
//! server received.

#![cfg(test)]

mod access;
mod calls;
mod client;
mod fixture;
mod http_front;
mod http_statuses;
mod http_upstream;
mod in_process;
mod input;
mod named;
mod processes;
mod relaying;
mod rmcp_upstream;
mod tasks;
mod transport;
mod versions;

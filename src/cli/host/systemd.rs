//! The two calls that restart a unit, in as much of D-Bus as they take.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::text;

/// Well within the time that a pod has to stop.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_MESSAGE: u64 = 1 << 20;
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") { b'l' } else { b'B' };
const CALL: u8 = 1;
const RETURN: u8 = 2;
const ERROR: u8 = 3;

/// A connection to systemd's private socket, which needs no bus daemon.
pub(super) struct Systemd {
    stream: BufReader<UnixStream>,
    serial: u32,
}

impl Systemd {
    pub(super) async fn connect(socket: &Path) -> io::Result<Self> {
        let connect = async {
            let mut stream = BufReader::new(UnixStream::connect(socket).await?);
            let user = text::hex(rustix::process::geteuid().as_raw().to_string().as_bytes());
            // systemd can overlook a call that arrives with BEGIN, so that is sent ahead.
            stream.write_all(format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n").as_bytes()).await?;
            let mut answer = String::new();
            (&mut stream).take(LONGEST_MESSAGE).read_line(&mut answer).await?;
            if !answer.starts_with("OK ") {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            Ok(Self { stream, serial: 0 })
        };
        timeout(PATIENCE, connect).await?
    }

    /// Returns once the restart is queued.
    pub(super) async fn restart(&mut self, unit: &str) -> io::Result<()> {
        let calls = async {
            // A unit that has kept failing is over its start limit, which this clears.
            if let Err(error) = self.call("ResetFailedUnit", &[unit]).await {
                tracing::warn!("cannot clear the start limit of {unit}: {error}");
            }
            self.call("RestartUnit", &[unit, "replace"]).await
        };
        timeout(PATIENCE, calls).await?
    }

    async fn call(&mut self, method: &str, arguments: &[&str]) -> io::Result<()> {
        self.serial += 1;
        self.stream.write_all(&encode_call(self.serial, method, arguments)).await?;
        loop {
            match read_message(&mut self.stream).await? {
                (RETURN, _) => return Ok(()),
                (ERROR, body) => {
                    let words = String::from_utf8_lossy(body.get(4..).unwrap_or_default());
                    return Err(io::Error::other(text::quoted(words.trim_end_matches('\0'))));
                }
                // Each client of this socket is sent every signal.
                _ => {}
            }
        }
    }
}

fn encode_call(serial: u32, method: &str, arguments: &[&str]) -> Vec<u8> {
    let mut fields = Vec::new();
    for (code, kind, value) in [
        (1, b'o', "/org/freedesktop/systemd1"),
        (2, b's', "org.freedesktop.systemd1.Manager"),
        (3, b's', method),
    ] {
        fields.extend([code, 1, kind, 0]);
        push_string(&mut fields, value);
        pad(&mut fields, 8);
    }
    // The last field is the body's signature.
    fields.extend([8, 1, b'g', 0, arguments.len() as u8]);
    fields.extend(arguments.iter().map(|_| b's').chain([0]));

    let mut body = Vec::new();
    for argument in arguments {
        push_string(&mut body, argument);
    }
    let mut message = vec![BYTE_ORDER, CALL, 0, 1];
    for number in [body.len() as u32, serial, fields.len() as u32] {
        message.extend(number.to_ne_bytes());
    }
    message.extend(fields);
    pad(&mut message, 8);
    message.extend(body);
    message
}

/// Its kind and its body. The sender is on this machine, and so has our byte order.
async fn read_message(stream: &mut BufReader<UnixStream>) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [[0; 4]; 4];
    stream.read_exact(head.as_flattened_mut()).await?;
    let [[_, kind, ..], body, _, fields] = head;
    let [body, fields] = [body, fields].map(|length| u64::from(u32::from_ne_bytes(length)));
    let fields = fields.next_multiple_of(8);
    if fields + body > LONGEST_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut rest = vec![0; (fields + body) as usize];
    stream.read_exact(&mut rest).await?;
    Ok((kind, rest.split_off(fields as usize)))
}

fn push_string(bytes: &mut Vec<u8>, value: &str) {
    pad(bytes, 4);
    bytes.extend((value.len() as u32).to_ne_bytes());
    bytes.extend(value.bytes().chain([0]));
}

fn pad(bytes: &mut Vec<u8>, alignment: usize) {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
}

#[cfg(all(test, target_os = "linux"))]
pub(super) mod mock {
    use tokio::net::UnixListener;

    use super::*;

    /// Serves one client, and gives the body of each of its calls.
    pub(in crate::cli::host) async fn serve(
        listener: UnixListener,
        refusal: Option<&str>,
    ) -> Vec<String> {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut greeting = String::new();
        while !greeting.ends_with("BEGIN\r\n") {
            assert_ne!(stream.read_line(&mut greeting).await.unwrap(), 0);
        }
        stream.write_all(b"OK 1234\r\n").await.unwrap();
        let mut calls = Vec::new();
        while let Ok((_, body)) = read_message(&mut stream).await {
            let words = String::from_utf8_lossy(&body).replace(char::is_control, " ");
            calls.push(words.split_whitespace().collect::<Vec<_>>().join(" "));
            let signal = 4;
            for kind in [signal, if refusal.is_some() { ERROR } else { RETURN }] {
                let mut message = encode_call(1, "Any", &[refusal.unwrap_or_default()]);
                message[1] = kind;
                stream.write_all(&message).await.unwrap();
            }
        }
        calls
    }
}

//! Runs the command, and other programs, with their output in files.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use super::{eventually, sample};

/// CI and the benchmarks name the released binary, which has none of the tests' extra features.
pub const BINARY: &str = match option_env!("KUBELET_CERTS_BINARY") {
    Some(binary) => binary,
    None => env!("CARGO_BIN_EXE_kubelet-certs"),
};

/// The released binary uses aws-lc-rs, whichever back end the tests were built with.
pub const BINARY_HAS_AWS_LC: bool =
    cfg!(feature = "aws-lc-rs") || option_env!("KUBELET_CERTS_BINARY").is_some();

/// A child that is killed, with its own children, when this is dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A program that no setting of the person who runs the tests can point at a real cluster.
pub fn command(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .env("HOME", folder)
        .env("KUBECONFIG", folder.join("none"));
    command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

/// `kubelet-certs`, in `folder`, with these words. Quotes group them as in a shell.
pub fn kubelet_certs(folder: &Path, words: &str) -> Process {
    Process::spawn(command(BINARY, folder).args(shlex::split(words).unwrap()))
}

/// The status and the body.
pub fn get(address: &str, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child = command.process_group(0).spawn().unwrap_or_else(|error| {
            panic!(
                "cannot start {:?}: {error}; scripts/e2e installs the cluster's programs",
                command.get_program()
            )
        });
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output so far.
    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits for a line of the log that has `text`, and returns it.
    #[track_caller]
    pub fn logs(&self, text: &str) -> String {
        eventually(text, || self.log().lines().find(|line| line.contains(text)).map(String::from))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let code = eventually("the process to end", || self.child.try_wait().unwrap()).code();
        Finished {
            code,
            stdout: std::fs::read_to_string(&self.stdout).unwrap(),
            stderr: self.log(),
        }
    }

    /// Standard output, once the process has exited with 0.
    #[track_caller]
    pub fn succeed(self) -> String {
        let finished = self.finish();
        assert_eq!(finished.code, Some(0), "{finished:#?}");
        finished.stdout
    }

    /// Where `--metrics-addr 127.0.0.1:0` came to listen.
    pub fn address(&self) -> String {
        let line = self.logs("/readyz on http://");
        line.split_once("http://").unwrap().1.split('"').next().unwrap().to_owned()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        get(&self.address(), path)
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        sample(&self.get("/metrics").1, series)
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: f64) {
        eventually(series, || (self.metric(series) == Some(value)).then_some(()));
    }

    /// Waits until the metrics, `/readyz` and the log all show `reason`, and returns `/readyz`.
    #[track_caller]
    pub fn reaches(&self, reason: &str) -> (u16, String) {
        let series = format!("kubelet_certs_state{{reason=\"{reason}\"}}");
        let answer = eventually(reason, || {
            let answer = self.get("/readyz");
            (answer.1.contains(&format!("{reason}: ")) && self.metric(&series) == Some(1.0))
                .then_some(answer)
        });
        self.logs(&format!("{reason}: "));
        answer
    }

    /// A size from `/proc/PID/status`, such as `VmRSS`, in KiB.
    pub fn status_field(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap().trim().trim_end_matches(" kB").parse().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines = log.lines().collect::<Vec<_>>();
            eprintln!(
                "--- process {} ---\n{}",
                self.id(),
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

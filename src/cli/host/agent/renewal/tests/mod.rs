mod files;
mod findings;

use std::cell::RefCell;
use std::time::Duration;

use super::switch::{Switch, carry_out};
use crate::cli::host::certificates::Host;
use crate::cli::host::root::Root;
use crate::cli::host::samples::Machine;
use crate::cli::task::Renewed;

pub(super) use findings::{kubeconfig, stranger, write_pair};

pub(super) fn host(machine: &Machine) -> Host {
    Host { root: Root::new(&machine.path("/"), ["/".into()]), procfs: machine.procfs() }
}

/// It notes each call, and fails those that it is told to.
struct Script {
    failing: &'static [&'static str],
    calls: RefCell<Vec<&'static str>>,
}

impl Script {
    fn call(&self, name: &'static str) -> Result<(), String> {
        self.calls.borrow_mut().push(name);
        if self.failing.contains(&name) { Err(format!("{name} fails")) } else { Ok(()) }
    }
}

impl Switch for Script {
    fn forward(&self) -> Result<(), String> {
        self.call("forward")
    }

    fn back(&self) -> Result<(), String> {
        self.call("back")
    }

    async fn reload(&self) -> Result<(), String> {
        self.call("reload")
    }

    async fn await_new(&self, _: Duration) -> Result<Renewed, String> {
        self.call("new").map(|()| Renewed::default())
    }

    async fn await_old(&self, _: Duration) -> Result<(), String> {
        self.call("old")
    }

    fn has_way_back(&self) -> bool {
        !self.failing.contains(&"way back")
    }

    fn finish(&self) -> Result<(), String> {
        self.call("finish")
    }
}

#[tokio::test]
async fn it_goes_back_only_to_certificates_that_work_and_says_what_is_left() {
    let cases: [(&str, &[&str], &str, &str); 7] = [
        ("all is well", &[], "forward reload new finish", "Renewed"),
        ("a full disk", &["forward"], "forward back finish", "Refused"),
        ("not taken up", &["new"], "forward reload new back finish reload old", "Undone"),
        ("nor are the old", &["new", "old"], "forward reload new back finish reload old", "Stuck"),
        ("the old had expired", &["new", "way back"], "forward reload new finish", "Stuck"),
        ("the undo fails", &["new", "back"], "forward reload new back", "Stuck"),
        ("an old key stays", &["finish"], "forward reload new finish", "Stuck"),
    ];
    for (name, failing, calls, expected) in cases {
        let script = Script { failing, calls: RefCell::default() };
        let outcome = carry_out(&script, Duration::ZERO, std::future::pending()).await;
        assert_eq!(script.calls.borrow().join(" "), calls, "{name}");
        assert!(format!("{outcome:?}").starts_with(expected), "{name}: {outcome:?}");
    }
}

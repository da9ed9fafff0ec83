//! The operator's machine: a folder of kubeconfigs, of which `old` is the first admin.conf.

use std::path::PathBuf;
use std::process::Output;

use tempfile::TempDir;

use crate::harness::{CP, IMAGE, binary, outside, run, succeed, text};
use crate::rollout::Running;

pub struct Laptop(TempDir);

impl Laptop {
    pub fn new() -> Self {
        let laptop = Self(tempfile::tempdir().unwrap());
        std::fs::write(laptop.path("old"), CP.sh("cat /etc/kubernetes/admin.conf")).unwrap();
        laptop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// What `rotate-ca WORDS` printed, once it has exited with 0.
    #[track_caller]
    pub fn succeeds(&self, words: &str, kubeconfig: &str) -> String {
        let output = self.run(words, kubeconfig);
        assert!(output.status.success(), "{words}");
        text(&output)
    }

    #[track_caller]
    pub fn fails(&self, words: &str, kubeconfig: &str, complaint: &str) -> String {
        let output = self.run(words, kubeconfig);
        assert_eq!(output.status.code(), Some(1), "{words}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{complaint}");
        text(&output)
    }

    /// Starts it, and returns once it has begun the step that starts so.
    pub fn start(&self, words: &str, kubeconfig: &str, step: &str) -> Running {
        let mut running = Running::of(&self.line(words, kubeconfig));
        running.says(step);
        running
    }

    pub fn can_log_in(&self, kubeconfig: &str) -> bool {
        let path = self.path(kubeconfig);
        let words =
            format!("kubectl --kubeconfig {} --request-timeout=10s get nodes", path.display());
        run(&mut outside(&words)).status.success()
    }

    /// Copies a kubeconfig, and has the copy trust the bundle that `prepare` has written.
    pub fn give_bundle(&self, kubeconfig: &str, copy: &str) {
        self.sh(&format!(
            "cp {kubeconfig} {copy}; kubectl --kubeconfig {copy} config set-cluster kubernetes \
             --embed-certs --certificate-authority $(ls -tr ca-bundle-*.crt | head -n 1)"
        ));
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeed(outside(&format!("env -C {} sh -ec", self.0.path().display())).arg(script))
    }

    fn run(&self, words: &str, kubeconfig: &str) -> Output {
        let output = run(&mut outside(&self.line(words, kubeconfig)));
        eprintln!("$ rotate-ca {words}\n{}", text(&output));
        assert!(!text(&output).contains("PRIVATE KEY"));
        output
    }

    fn line(&self, words: &str, kubeconfig: &str) -> String {
        let yes = if words.starts_with("status") { "" } else { "--yes" };
        format!(
            "env -C {} {} rotate-ca {words} {yes} --image {IMAGE} --kubeconfig {kubeconfig}",
            self.0.path().display(),
            binary()
        )
    }
}

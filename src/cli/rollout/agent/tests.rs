use std::cell::{Cell, RefCell};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::json;

use super::*;
use crate::cli::rollout::edit::Setting;

const OFF: &str = "# ours\nkind: KubeletConfiguration\n";
const ON: &str = "# ours\nkind: KubeletConfiguration\nserverTLSBootstrap: true\n";
const NEVER: Duration = Duration::from_secs(86_400);

/// A program that reads its real file when it is reloaded, and takes ten seconds to start.
struct Fake {
    file: HostFile,
    works_when_on: bool,
    works_when_off: bool,
    is_safe: bool,
    runs_with_setting: Cell<bool>,
    /// The note as it stood at each reload.
    reloads: RefCell<Vec<Option<Value>>>,
}

impl Program for Fake {
    fn file(&self) -> &HostFile {
        &self.file
    }

    async fn may_turn_on(&self) -> Result<(), String> {
        if self.is_safe { Ok(()) } else { Err("unsafe".into()) }
    }

    fn reload(&self) -> Result<(), String> {
        self.runs_with_setting.set(is_on(&self.file.value().unwrap()));
        self.reloads.borrow_mut().push(self.file.noted().unwrap());
        Ok(())
    }

    async fn works(&self, is_on: bool, _: Duration) -> Result<(), String> {
        sleep(Duration::from_secs(10)).await;
        let works = if is_on { self.works_when_on } else { self.works_when_off };
        if works && is_on == self.runs_with_setting.get() { Ok(()) } else { Err("down".into()) }
    }
}

impl Fake {
    fn new(folder: &Path) -> Self {
        let path = folder.join("config.yaml");
        std::fs::write(&path, OFF).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
        let setting = Setting::ServerTlsBootstrap;
        Self {
            file: HostFile { setting, name: "F".into(), path, scratch: folder.into() },
            works_when_on: true,
            works_when_off: true,
            is_safe: true,
            runs_with_setting: Cell::new(false),
            reloads: RefCell::default(),
        }
    }

    /// As a power cut would leave it, between the edit and the reload.
    fn interrupt_an_edit(&mut self) {
        self.file.note(&Value::Null).unwrap();
        self.file.set(&json!(true)).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_stays_only_if_it_works() {
    type Setup = fn(&mut Fake);
    let changed = || Report::Changed { previous: Value::Null };
    let undone = |reason: &str| Report::Undone { reason: reason.into() };
    let stopped = "the pod was told to stop";
    // The name, the set-up, when SIGTERM comes, the report, the file's text and the reloads.
    let cases: [(&str, Setup, Duration, Report, &str, usize); 11] = [
        ("it works", |_| {}, NEVER, changed(), ON, 1),
        ("it does not work", |it| it.works_when_on = false, NEVER, undone("down"), OFF, 2),
        ("it is not safe", |it| it.is_safe = false, NEVER, refused("unsafe"), OFF, 0),
        ("SIGTERM before the edit", |_| {}, Duration::ZERO, refused(stopped), OFF, 0),
        ("SIGTERM after the edit", |_| {}, Duration::from_secs(5), undone(stopped), OFF, 2),
        (
            "the undo does not help",
            |it| {
                it.works_when_on = false;
                it.works_when_off = false;
            },
            NEVER,
            stuck("down; the file is as it was, but down".into()),
            OFF,
            2,
        ),
        ("resumed before the reload", Fake::interrupt_an_edit, NEVER, changed(), ON, 1),
        (
            "resumed after a boot that loaded it",
            |it| {
                it.interrupt_an_edit();
                it.runs_with_setting.set(true);
            },
            NEVER,
            changed(),
            ON,
            0,
        ),
        (
            "resumed, and it does not work",
            |it| {
                it.interrupt_an_edit();
                it.works_when_on = false;
            },
            NEVER,
            undone("down"),
            OFF,
            2,
        ),
        (
            "it was on already",
            |it| it.runs_with_setting.set(it.file.set(&json!(true)).unwrap()),
            NEVER,
            Report::Unchanged,
            ON,
            0,
        ),
        (
            "somebody else's setting does not work",
            |it| assert!(it.file.set(&json!(true)).unwrap()),
            NEVER,
            refused("F needs no edit, but down"),
            ON,
            0,
        ),
    ];
    for (name, set_up, terminated, report, text, reloads) in cases {
        let folder = tempfile::tempdir().unwrap();
        let mut program = Fake::new(folder.path());
        set_up(&mut program);
        assert_eq!(
            switch(&program, &json!(true), NEVER, sleep(terminated)).await,
            report,
            "{name}"
        );
        assert_eq!(program.file.text().unwrap(), text, "{name}");
        assert_eq!(*program.reloads.borrow(), vec![Some(Value::Null); reloads], "{name}");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "{name}");
        let mode = program.file.path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o640, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_edited_is_left_as_it_is() {
    type Damage = fn(&Path);
    let cases: [(&str, Damage); 4] = [
        ("cannot read F", |path| std::fs::remove_file(path).unwrap()),
        ("not UTF-8", |path| std::fs::write(path, b"\xff\xfek\0").unwrap()),
        ("cannot be edited safely", |path| {
            std::fs::write(path, format!("{OFF}serverTLSBootstrap: &a false\nb: *a")).unwrap();
        }),
        ("it is a link", |path| {
            std::fs::remove_file(path).unwrap();
            symlink("elsewhere", path).unwrap();
        }),
    ];
    for (complaint, damage) in cases {
        let folder = tempfile::tempdir().unwrap();
        let program = Fake::new(folder.path());
        damage(&program.file.path);
        let before = std::fs::read(&program.file.path).ok();
        let report = switch(&program, &json!(true), NEVER, sleep(NEVER)).await;
        assert!(
            matches!(&report, Report::Refused { reason } if reason.contains(complaint)),
            "{report:?}"
        );
        assert_eq!(std::fs::read(&program.file.path).ok(), before);
        assert!(program.reloads.borrow().is_empty() && program.file.noted() == Ok(None));
    }
}

//! Follows a page of the manual, by running its shell blocks.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Output;

use crate::harness::{Node, binary, nodes, outside, run, text};

/// A block's heading, and its place under that heading.
pub type Block = (&'static str, usize);

/// A block that starts with `# On ` is for a node, and any other for the operator's own machine.
/// `words` are pairs, of which the second replaces the first in the block.
pub struct Reader {
    name: &'static str,
    page: String,
    /// The working folder on the operator's own machine.
    dir: PathBuf,
    followed: RefCell<BTreeSet<Block>>,
}

impl Reader {
    /// Opens the page with this name, without its `.md`.
    pub fn open(name: &'static str, dir: &Path) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name);
        let page = std::fs::read_to_string(path.with_extension("md")).unwrap();
        Self { name, page, dir: dir.to_owned(), followed: RefCell::default() }
    }

    /// All that the block printed, once it has succeeded on the node.
    #[track_caller]
    pub fn on(&self, node: Node, block: Block, words: &[(&str, &str)]) -> String {
        let script = self.script(block, words);
        assert!(script.starts_with("# On "), "{script}");
        let script = format!("exec 2>&1\n{}", script.replace("sudo ", ""));
        // Some blocks wait in a loop, which a failure would never end.
        let shell = ["timeout", "600", "bash", "-eo", "pipefail", "-c", &script];
        let printed = nodes(&[&["on", node.name], shell.as_slice()].concat());
        eprintln!("{} {block:?} on {}\n{printed}", self.name, node.name);
        printed
    }

    /// The block's standard output, once it has succeeded.
    #[track_caller]
    pub fn run(&self, block: Block, words: &[(&str, &str)]) -> String {
        let output = self.try_run(block, words);
        assert!(output.status.success(), "{} {block:?}", self.name);
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn try_run(&self, block: Block, words: &[(&str, &str)]) -> Output {
        let script = self.script(block, words);
        assert!(!script.starts_with("# On "), "{script}");
        let script = format!(
            "cd {}; PATH={}:$PATH\n{script}",
            self.dir.display(),
            Path::new(&binary()).parent().unwrap().display(),
        );
        let output = run(outside("timeout 600 bash -eo pipefail -c").arg(script));
        eprintln!("{} {block:?}\n{}", self.name, text(&output));
        output
    }

    /// The first YAML block under this heading.
    pub fn yaml(&self, heading: &str) -> &str {
        self.blocks(heading, "```yaml\n").next().unwrap()
    }

    #[track_caller]
    pub fn assert_all_was_followed(&self) {
        let followed = self.followed.borrow();
        assert_eq!(followed.len(), self.page.matches("```sh\n").count(), "{followed:?}");
    }

    fn script(&self, block: Block, words: &[(&str, &str)]) -> String {
        self.followed.borrow_mut().insert(block);
        let script = self.blocks(block.0, "```sh\n").nth(block.1).unwrap();
        words.iter().fold(script.to_owned(), |script, (from, to)| {
            assert!(script.contains(from), "{from} is not in {script}");
            script.replace(from, to)
        })
    }

    fn blocks(&self, heading: &str, fence: &'static str) -> impl Iterator<Item = &str> + use<'_> {
        let section = self.page.split_once(&format!("## {heading}\n")).expect(heading).1;
        let blocks = section.split("\n##").next().unwrap().split(fence).skip(1);
        blocks.map(|rest| rest.split_once("```").unwrap().0)
    }
}

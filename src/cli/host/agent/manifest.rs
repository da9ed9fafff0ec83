//! The API server's static pod, and what would keep it from starting after an edit.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::obstacle::Obstacle;
use crate::certificate::Trust;
use crate::certificate::pem::Blocks;
use crate::cli::edit::{self, CA_FLAG};
use crate::cli::host::root::{Entry, Root, Unreadable};
use crate::cli::view::CommandLine;
use crate::crypto;

/// The endings of the flags that name a file which the server reads when it starts.
const FILE_FLAGS: [&str; 4] = ["file", "config", "-certificate", "-key"];

pub(super) struct Manifest<'a> {
    root: &'a Root,
    file: &'a Entry,
    pod: Value,
}

impl<'a> Manifest<'a> {
    pub(super) fn read(root: &'a Root, file: &'a Entry) -> Result<Self, Obstacle> {
        let pod = edit::parse(&file.text()?).map_err(|it| Unreadable::faulty(&file.name, it))?;
        Ok(Self { root, file, pod })
    }

    /// The user that the server runs as.
    pub(super) fn user(&self) -> u32 {
        let user = |of: &Value| of["securityContext"]["runAsUser"].as_u64()?.try_into().ok();
        user(self.container()).or_else(|| user(&self.pod["spec"])).unwrap_or(0)
    }

    /// The kubelet reads every file whose name has no dot in front, and runs one pod of a name.
    pub(super) fn check_is_the_only_one(&self, folder: &Entry) -> Result<(), Obstacle> {
        let identity = |pod: &Value| {
            [&pod["kind"], &pod["metadata"]["namespace"], &pod["metadata"]["name"]]
                .map(Value::clone)
        };
        for name in folder.children()? {
            if name.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
                continue;
            }
            let other = match self.root.find(&name) {
                Err(unreadable @ Unreadable::NotMounted(_)) => return Err(unreadable.into()),
                found => found.ok().filter(|other| other.name != self.file.name),
            };
            let pod = other.and_then(|other| edit::parse(&other.text().ok()?).ok());
            if pod.is_some_and(|pod| identity(&pod) == identity(&self.pod)) {
                return Err(Obstacle::Found(format!(
                    "{} defines the same pod as {}, so the kubelet may run that one; move it out \
                     of the folder",
                    name.display(),
                    self.file.name.display()
                )));
            }
        }
        Ok(())
    }

    /// The host's file that the server would find at `path`.
    pub(super) fn authority(&self, path: &Path) -> Result<Entry, Obstacle> {
        let not_mounted = |path: &Path| {
            Obstacle::Found(format!(
                "the API server would not start with --{CA_FLAG}: {} is not mounted in its \
                 container; add a hostPath volume for it to {}",
                path.display(),
                self.file.name.display()
            ))
        };
        let on_host = self.on_host(path).ok_or_else(|| not_mounted(path))?;
        let file = self.root.find(&on_host).map_err(stops_it)?;
        // In the container, a link leads somewhere only if its target is mounted too.
        let is_link = self.root.local(&on_host).is_symlink();
        let is_beside = file.name.parent() == on_host.parent();
        if is_link && !is_beside && self.on_host(&file.name).is_none() {
            return Err(not_mounted(&file.name));
        }
        Blocks::parse(&file.text().map_err(stops_it)?)
            .and_then(|blocks| Trust::new(blocks.certificates, &crypto::provider()))
            .map_err(|error| stops_it(Unreadable::faulty(&file.name, error)))?;
        Ok(file)
    }

    /// A server goes on running without the files that it read at its start.
    pub(super) fn check_files(&self) -> Result<(), Obstacle> {
        let words = ["command", "args"].map(|list| items(&self.container()[list]));
        let flags = words.into_iter().flatten().filter_map(Value::as_str).collect::<CommandLine>();
        let names = flags.words().iter().filter_map(|it| it.strip_prefix("--")?.split('=').next());
        let file_flags = names.filter(|name| FILE_FLAGS.iter().any(|end| name.ends_with(end)));
        let values = file_flags.flat_map(|name| flags.values(name));
        // A value with a colon or a variable in it is more than a path.
        let paths = values.flat_map(|it| it.split(',')).filter(|it| !it.contains([':', '$']));
        for path in paths.filter_map(|path| self.on_host(Path::new(path))) {
            if let Some(file) = self.root.find_if_mounted(&path).map_err(stops_it)?
                && file.metadata.is_dir()
            {
                return Err(stops_it(Unreadable::faulty(
                    &path,
                    "it is a folder; put the file back",
                )));
            }
        }
        for volume in items(&self.pod["spec"]["volumes"]).iter().map(|it| &it["hostPath"]) {
            if let Some(path) = volume["path"].as_str()
                && matches!(volume["type"].as_str(), Some("File" | "Directory"))
            {
                self.root.find_if_mounted(Path::new(path)).map_err(stops_it)?;
            }
        }
        Ok(())
    }

    /// Where a path in the server's container is on the host, if it is there.
    fn on_host(&self, path: &Path) -> Option<PathBuf> {
        let mounts = items(&self.container()["volumeMounts"]).iter();
        let holders =
            mounts.filter_map(|it| Some((it, path.strip_prefix(it["mountPath"].as_str()?).ok()?)));
        let (mount, rest) = holders.min_by_key(|(_, rest)| rest.as_os_str().len())?;
        let volumes = items(&self.pod["spec"]["volumes"]);
        let volume = volumes.iter().find(|volume| volume["name"] == mount["name"])?;
        let folder = Path::new(volume["hostPath"]["path"].as_str()?);
        let sub_path = mount["subPath"].as_str().unwrap_or_default();
        Some(folder.join(sub_path).join(rest).components().collect())
    }

    fn container(&self) -> &Value {
        let mut containers = items(&self.pod["spec"]["containers"]).iter();
        containers.find(|it| it["name"] == "kube-apiserver").unwrap_or(&Value::Null)
    }
}

fn stops_it(unreadable: Unreadable) -> Obstacle {
    Obstacle::to_start("the API server", unreadable)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

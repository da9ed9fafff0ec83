//! The settings that a plan changes, and how each is read from and written to its file.

mod document;
mod outline;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;
use document::Document;
pub(crate) use document::Key;
use document::Key::{Index, Name};

/// The API server's flag, without its dashes.
pub(crate) const CA_FLAG: &str = "kubelet-certificate-authority";
/// The controller manager's.
pub(crate) const SIGNER_FLAG: &str = "cluster-signing-cert-file";
const BOOTSTRAP: &[Key<'_>] = &[Name("serverTLSBootstrap")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Setting {
    /// `serverTLSBootstrap`, in a KubeletConfiguration.
    ServerTlsBootstrap,
    /// `--kubelet-certificate-authority`, in the API server's static pod.
    ManifestFlag,
    /// The same flag, in kubeadm's ClusterConfiguration.
    KubeadmFlag,
    /// `--cluster-signing-cert-file`, in the controller manager's static pod.
    ManifestSigner,
    /// The same flag, in kubeadm's ClusterConfiguration.
    KubeadmSigner,
}

/// A flag of a program of the control plane.
struct Flag {
    name: &'static str,
    program: &'static str,
    /// Where kubeadm's ClusterConfiguration has that program's flags.
    extra_args: [Key<'static>; 2],
}

/// Whether a value that [`Setting::read`] gave turns its setting on.
pub(crate) fn is_on(value: &Value) -> bool {
    value == true || value.as_str().is_some_and(|path| !path.is_empty())
}

/// What a YAML or JSON text says, as Kubernetes reads it.
pub(crate) fn parse(text: &str) -> Result<Value, Error> {
    Ok(Document::parse(text)?.get(&[]).cloned().unwrap_or_default())
}

/// The value at a top-level key of a YAML or JSON text, or null.
pub(crate) fn field(text: &str, name: &str) -> Result<Value, Error> {
    Ok(Document::parse(text)?.get(&[Name(name)]).cloned().unwrap_or_default())
}

/// The text with this value at `path`, and with every other byte as it was.
pub(crate) fn set(text: &str, path: &[Key<'_>], value: Value) -> Result<String, Error> {
    Ok(Document::parse(text)?.set(path, value)?.into_text())
}

/// The same, without the entry at `path`.
pub(crate) fn remove(text: &str, path: &[Key<'_>]) -> Result<String, Error> {
    Ok(Document::parse(text)?.remove(path)?.into_text())
}

impl Setting {
    /// The setting's value, or null if it is absent.
    pub(crate) fn read(self, text: &str) -> Result<Value, Error> {
        let document = Document::parse(text)?;
        let place = self.place(&document)?;
        let Some(entry) = document.get(&place.entry) else { return Ok(Value::Null) };
        Ok(match place.form {
            Form::Bare => entry.clone(),
            Form::Word => json!(entry.as_str().and_then(|word| self.flag().value_in(word))),
            Form::NameAndValue => entry["value"].clone(),
        })
    }

    /// The text with the setting at `value`, or without it if that is null.
    pub(crate) fn write(self, text: &str, value: &Value) -> Result<String, Error> {
        if self.read(text)? == *value {
            return Ok(text.to_owned());
        }
        let document = Document::parse(text)?;
        let (Place { entry, form }, flag) = (self.place(&document)?, self.flag());
        let edited = match (value, form) {
            (Value::Null, _)
                if self.is_kubeadms() && has_one_entry(&document, &flag.extra_args) =>
            {
                document.remove(&flag.extra_args)?
            }
            (Value::Null, _) => document.remove(&entry)?,
            (_, Form::Bare) => document.set(&entry, value.clone())?,
            (_, Form::Word) => {
                let path = value.as_str().unwrap_or_default();
                document.set(&entry, json!(format!("--{}={path}", flag.name)))?
            }
            (_, Form::NameAndValue) => {
                document.set(&entry, json!({"name": flag.name, "value": value}))?
            }
        };
        let edited = edited.into_text();
        if self.read(&edited)? != *value {
            return Err(Error::invalid("it has the setting more than once; keep only one"));
        }
        Ok(edited)
    }

    fn place(self, document: &Document) -> Result<Place, Error> {
        let kind = match self {
            Self::ServerTlsBootstrap => "KubeletConfiguration",
            Self::ManifestFlag | Self::ManifestSigner => "Pod",
            Self::KubeadmFlag | Self::KubeadmSigner => "ClusterConfiguration",
        };
        if document.get(&[Name("kind")]).is_none_or(|found| found != kind) {
            return Err(Error::invalid(format!(
                "it is not a {kind}; check that it is the right file"
            )));
        }
        match self {
            Self::ServerTlsBootstrap => Ok(Place { entry: BOOTSTRAP.to_vec(), form: Form::Bare }),
            _ if self.is_kubeadms() => place_in_cluster_configuration(document, &self.flag()),
            _ => place_in_manifest(document, &self.flag()),
        }
    }

    fn is_kubeadms(self) -> bool {
        matches!(self, Self::KubeadmFlag | Self::KubeadmSigner)
    }

    fn flag(self) -> Flag {
        let (name, program, section) = match self {
            Self::ManifestSigner | Self::KubeadmSigner => {
                (SIGNER_FLAG, "kube-controller-manager", "controllerManager")
            }
            _ => (CA_FLAG, "kube-apiserver", "apiServer"),
        };
        Flag { name, program, extra_args: [Name(section), Name("extraArgs")] }
    }
}

impl Flag {
    fn value_in<'a>(&self, word: &'a str) -> Option<&'a str> {
        word.strip_prefix("--")?.strip_prefix(self.name)?.strip_prefix('=')
    }
}

/// Where a setting is, or would go.
struct Place {
    entry: Vec<Key<'static>>,
    form: Form,
}

enum Form {
    Bare,
    /// `--flag=value`
    Word,
    /// `{name: flag, value: value}`
    NameAndValue,
}

fn place_in_manifest(document: &Document, flag: &Flag) -> Result<Place, Error> {
    let program = flag.program;
    let containers = [Name("spec"), Name("containers")];
    let index = items(document, &containers).iter().position(|it| it["name"] == program);
    let index = index.ok_or_else(|| {
        Error::invalid(format!("it has no container named {program}; make the change by hand"))
    })?;
    let list = |name| [containers.as_slice(), &[Index(index), Name(name)]].concat();
    let (command, args) = (list("command"), list("args"));

    let words = items(document, &command).iter().chain(items(document, &args));
    let words = words.filter_map(Value::as_str).collect::<Vec<_>>();
    // A word that is added after a shell's script would be no flag of the program.
    let is_direct = words.iter().any(|word| word.rsplit('/').next() == Some(program));
    if !is_direct || words.iter().any(|word| word.strip_prefix("--") == Some(flag.name)) {
        return Err(Error::invalid(format!(
            "its command is not {program} and --flag=value words; make the change by hand"
        )));
    }
    let existing = |list: &[Key<'static>]| {
        let is_flag = |word: &Value| word.as_str().and_then(|it| flag.value_in(it)).is_some();
        let index = items(document, list).iter().rposition(is_flag)?;
        Some([list, &[Index(index)]].concat())
    };
    let entry = existing(&args).or_else(|| existing(&command)).unwrap_or_else(|| {
        let list = if items(document, &args).is_empty() { &command } else { &args };
        [list.as_slice(), &[Index(items(document, list).len())]].concat()
    });
    Ok(Place { entry, form: Form::Word })
}

fn place_in_cluster_configuration(document: &Document, flag: &Flag) -> Result<Place, Error> {
    let extra_args = flag.extra_args.as_slice();
    match document.get(&[Name("apiVersion")]).and_then(Value::as_str) {
        Some("kubeadm.k8s.io/v1beta3") => {
            Ok(Place { entry: [extra_args, &[Name(flag.name)]].concat(), form: Form::Bare })
        }
        Some("kubeadm.k8s.io/v1beta4" | "kubeadm.k8s.io/v1") => {
            let arguments = items(document, extra_args);
            let index = arguments.iter().rposition(|argument| argument["name"] == flag.name);
            let entry = [extra_args, &[Index(index.unwrap_or(arguments.len()))]].concat();
            Ok(Place { entry, form: Form::NameAndValue })
        }
        _ => Err(Error::invalid("it is not of v1beta3, v1beta4 or v1; make the change by hand")),
    }
}

fn has_one_entry(document: &Document, path: &[Key<'_>]) -> bool {
    match document.get(path) {
        Some(Value::Array(arguments)) => arguments.len() == 1,
        Some(Value::Object(arguments)) => arguments.len() == 1,
        _ => false,
    }
}

fn items<'a>(document: &'a Document, path: &[Key<'_>]) -> &'a [Value] {
    document.get(path).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

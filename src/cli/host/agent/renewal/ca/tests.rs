//! What is found on a node in a change of CA, and what is done with its keys.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::files::CaFiles;
use super::kubelet_bundles::KubeletBundles;
use super::trust::TrustSwitch;
use crate::Error;
use crate::certificate::samples::{CA, grant, request_as};
use crate::certificate::{KeyAlgorithm, Pair, Profile};
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::renewal::replacement::STEPS_LEFT;
use crate::cli::host::agent::renewal::switch::Switch;
use crate::cli::host::agent::renewal::tests::{host, kubeconfig, stranger, write_pair};
use crate::cli::host::samples::{API_SERVER_PID, CA as BUNDLE, CLIENT_PAIR, MANIFEST, Machine};
use crate::cli::task::{Authorities, Ca, Cas, Pem, Product, Standing};
use crate::cli::view::{KubeadmFile, Role};
use crate::signer::{new_ca, reissue};

const PKI: &str = "/etc/kubernetes/pki";
const MANAGER: &str = "/etc/kubernetes/manifests/kube-controller-manager.yaml";
const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
const DAY: Duration = Duration::from_hours(24);

static NEW: LazyLock<Pair> = LazyLock::new(|| {
    new_ca("new", KeyAlgorithm::EcdsaP256.generate().unwrap(), SystemTime::now(), DAY).unwrap()
});
static AUTHORITIES: LazyLock<Authorities> = LazyLock::new(|| Authorities {
    old: Pem(CA.0.certificate.clone()),
    new: Some(Pem(NEW.certificate.clone())),
});

type Twist = fn(&Machine);

#[tokio::test]
async fn a_control_plane_counts_as_prepared_only_when_all_of_it_is() {
    let cases: &[(&str, Twist, &str)] = &[
        ("as kubeadm leaves it", |_| {}, "trusts the old CA, knows the old CA, needs the old CA"),
        ("prepared", prepare, "trusts both CAs, knows both CAs, needs the old CA"),
        (
            "kubeadm has written a kubeconfig again",
            |it| {
                prepare(it);
                it.write("/etc/kubernetes/admin.conf", &conf(&CA.0, Ca::Old.into()));
            },
            "trusts the old CA, knows both CAs",
        ),
        (
            "or the manifest",
            |it| {
                prepare(it);
                it.replace(MANAGER, "ca-signer.crt", "ca.crt");
            },
            "trusts neither CA",
        ),
        (
            "a program has not read its file yet",
            |it| {
                it.start("kube-scheduler");
                prepare(it);
            },
            "trusts neither CA",
        ),
        (
            "one certificate is from the new CA",
            |it| it.write("/etc/kubernetes/admin.conf", &conf(&NEW, Cas::BOTH)),
            "trusts the old CA, knows both CAs, needs both CAs",
        ),
        ("an external CA", |it| it.remove(&format!("{PKI}/ca.key")), "the CA is external"),
        (
            "a third CA",
            |it| it.append(BUNDLE, &stranger().certificate.to_pem()),
            "does not publish",
        ),
        ("another key", |it| write_pair(it, "ca.crt", &CA.0, &stranger()), "not the key of the"),
        ("etcd shares it", |it| write_pair(it, "etcd/ca.crt", &CA.0, &CA.0), "etcd shares the"),
        (
            "the front proxy's client is from it",
            |it| write_pair(it, "front-proxy-client.crt", &client(&CA.0), &CA.0),
            "the front proxy shares the",
        ),
        (
            "a CA for kubelets",
            |it| it.replace(MANIFEST, "--a=b", "--kubelet-certificate-authority=/kubelets.crt"),
            "--kubelet-certificate-authority is not as kubeadm sets it",
        ),
        (
            "a signer of its own",
            |it| it.replace(MANAGER, "--a=b", "--cluster-signing-kubelet-client-cert-file=/a.crt"),
            "the controller manager's signer is not as kubeadm sets it",
        ),
        (
            "a copy of the manifest",
            |it| it.write(&format!("{MANAGER}.bak"), &it.read(MANAGER)),
            "the same pod",
        ),
    ];
    for (name, twist, expected) in cases {
        let machine = control_plane();
        twist(&machine);
        let host = host(&machine);
        let found = match CaFiles::read(&host, &AUTHORITIES).and_then(|it| it.check().map(|()| it))
        {
            Ok(files) => describe(files.standing().await),
            Err(obstacle) => Error::from(obstacle).to_string(),
        };
        assert!(found.contains(expected), "{name}: {found}");
    }
}

#[tokio::test]
async fn a_kubelet_needs_the_ca_of_each_certificate_that_it_may_hold() {
    fn pair_from(machine: &Machine, ca: &Pair) {
        machine.write(CLIENT_PAIR, &client(ca).to_pem());
    }
    let cases: &[(&str, Twist, Twist, &str)] = &[
        ("switched", |_| {}, |_| {}, "trusts both CAs, knows both CAs, needs the new CA"),
        ("an old client certificate", |it| pair_from(it, &CA.0), |_| {}, "needs the old CA"),
        ("a new one that it may not have read", |_| {}, |it| pair_from(it, &NEW), "needs both CAs"),
        (
            "an old one in its kubeconfig",
            |it| it.write(KUBELET_CONF, &conf(&CA.0, Cas::BOTH)),
            |_| {},
            "needs both CAs",
        ),
        (
            "an old serving certificate in a file",
            |it| it.write("/var/lib/kubelet/pki/kubelet.crt", &client(&CA.0).certificate.to_pem()),
            |_| {},
            "needs both CAs",
        ),
        (
            "one CA for its clients",
            |it| it.write(BUNDLE, &bundle(Ca::Old.into())),
            |_| {},
            "trusts the old CA, knows both",
        ),
        (
            "a third CA for them",
            |it| it.write(BUNDLE, &stranger().certificate.to_pem()),
            |_| {},
            "trusts both CAs",
        ),
        (
            "a kubeconfig that it has not read",
            |_| {},
            |it| it.append(KUBELET_CONF, "\n"),
            "trusts neither CA",
        ),
    ];
    for (name, before_start, after_start, expected) in cases {
        let machine = worker();
        before_start(&machine);
        machine.start_kubelet("--rotate-certificates --port=1");
        after_start(&machine);
        let host = host(&machine);
        let bundles = KubeletBundles::read(&host, "node-a", &AUTHORITIES).unwrap();
        let found = describe(bundles.standing(&host.procfs.kubelets()[0]).await);
        assert!(found.contains(expected), "{name}: {found}");
    }
}

#[test]
fn a_kubelets_bundles_keep_other_cas_and_leave_an_api_servers_file_alone() {
    let (machine, other) = (worker(), stranger().certificate.to_pem());
    machine.append(BUNDLE, &other);
    let drop_old = |machine: &Machine| -> Result<(), Obstacle> {
        let host = host(machine);
        for folder in
            KubeletBundles::read(&host, "node-a", &AUTHORITIES)?.replacements(Ca::New.into())?
        {
            folder.stage().and_then(|()| folder.forward()).and_then(|()| folder.settle())?;
        }
        Ok(())
    };
    drop_old(&machine).unwrap();
    assert_eq!(machine.read(BUNDLE), NEW.certificate.to_pem() + &other);
    assert!(machine.read(KUBELET_CONF).contains(&STANDARD.encode(NEW.certificate.to_pem())));

    let machine = control_plane();
    prepare(&machine);
    let refusal = Error::from(drop_old(&machine).unwrap_err()).to_string();
    assert!(refusal.contains("is an API server's too"), "{refusal}");
}

#[test]
fn at_no_step_is_the_controller_manager_set_to_sign_from_two_cas() {
    for (name, start, cas) in
        [("prepare", (|_| {}) as Twist, Cas::BOTH), ("abort", prepare, Ca::Old.into())]
    {
        for steps in 0.. {
            let machine = control_plane();
            start(&machine);
            let (host, before) = (host(&machine), machine.read(MANAGER) + &machine.read(BUNDLE));
            let files = CaFiles::read(&host, &AUTHORITIES).unwrap();
            let switch = TrustSwitch::prepare(&files, cas, None).unwrap();
            STEPS_LEFT.set(steps);
            let is_through = switch.forward().is_ok();
            STEPS_LEFT.set(usize::MAX);
            let name_in_flag = if machine.read(MANAGER).contains("ca-signer") {
                "ca-signer.crt"
            } else {
                "ca.crt"
            };
            assert_eq!(
                machine.read(&format!("{PKI}/{name_in_flag}")),
                bundle(Ca::Old.into()),
                "{name} {steps}"
            );
            if is_through {
                assert_eq!(machine.read(BUNDLE), bundle(cas), "{name}");
            }
            switch.back().and_then(|()| switch.finish()).unwrap();
            assert_eq!(machine.read(MANAGER) + &machine.read(BUNDLE), before, "{name} {steps}");
            if is_through {
                break;
            }
        }
    }
}

#[test]
fn a_key_that_is_made_on_one_node_reaches_another_and_signs_only_for_the_clusters_clients() {
    let [first, second] = [(); 2].map(|()| control_plane());
    let [one, two] = [&first, &second].map(host);
    let unmade = Authorities { new: None, ..AUTHORITIES.clone() };
    let made = CaFiles::read(&one, &unmade).unwrap().make(KeyAlgorithm::EcdsaP256, DAY);
    let Ok(Product::Endorsed { new, .. }) = made else { panic!("{made:?}") };
    let authorities = Authorities { new: Some(new), ..unmade };
    let [one, two] = [&one, &two].map(|host| CaFiles::read(host, &authorities).unwrap());

    let Ok(Product::Recipient(recipient)) = two.offer() else { panic!("no offer") };
    assert!(two.key(Ca::New).is_err());
    let sealed = one.key(Ca::New).unwrap().seal(&recipient).unwrap();
    // The second time is after a power cut.
    assert!(two.keep(Ca::New, &sealed).is_ok() && two.keep(Ca::New, &sealed).is_ok());
    let key = format!("{PKI}/ca-new.key");
    assert_eq!(first.read(&key), second.read(&key));
    assert!(!second.path(&format!("{PKI}/ca-recipient.key")).exists());

    for (name, issuer, is_signed) in
        [("the old CA's", &CA.0, true), ("a stranger's", &stranger(), false)]
    {
        let like = client(issuer).certificate;
        let signed =
            match two.certify(Ca::New, &like, &STANDARD.encode(NEW.certificate.public_key())) {
                Ok(Product::Certificate(Pem(new))) => {
                    Some((new.subject().to_owned(), new.not_after()))
                }
                _ => None,
            };
        assert_eq!(
            signed,
            is_signed.then(|| (like.subject().to_owned(), like.not_after())),
            "{name}"
        );
    }
}

#[test]
fn no_client_of_a_ca_that_has_expired_is_expected_to_log_in() {
    for (name, age, expected) in
        [("valid", Duration::ZERO, &Ca::BOTH[..]), ("expired", 2 * DAY, &[Ca::Old])]
    {
        let key = KeyAlgorithm::EcdsaP256.generate().unwrap();
        let other = new_ca("other", key, SystemTime::now() - age, DAY).unwrap();
        let machine = control_plane();
        machine.write(BUNDLE, &bundle(Ca::Old.into()));
        machine.write(&format!("{PKI}/ca-new.key"), &other.key.to_pem());
        let authorities = Authorities { new: Some(Pem(other.certificate)), ..AUTHORITIES.clone() };
        let host = host(&machine);
        let files = CaFiles::read(&host, &authorities).unwrap();
        let probes = TrustSwitch::prepare(&files, Cas::BOTH, None).unwrap().probes;
        assert_eq!(probes.iter().map(|(ca, _)| *ca).collect::<Vec<_>>(), expected, "{name}");
    }
}

fn describe(Standing { trusted, known, needed, .. }: Standing) -> String {
    format!("trusts {}, knows {}, needs {}", trusted.as_str(), known.as_str(), needed.as_str())
}

fn control_plane() -> Machine {
    let machine = worker();
    let manifest = |name: &str, flags: &[&str]| {
        let flags =
            flags.iter().map(|it| format!("    - --{}\n", it.replace('=', &format!("={PKI}/"))));
        format!(
            "kind: Pod\nmetadata: {{name: {name}}}\nspec:\n  containers:\n  - name: {name}\n    command:\n    \
             - {name}\n    - --a=b\n    - --secure-port=1\n{}",
            flags.collect::<String>()
        )
    };
    let api_servers = [
        "client-ca-file=ca.crt",
        "tls-cert-file=apiserver.crt",
        "kubelet-client-certificate=apiserver-kubelet-client.crt",
        "etcd-cafile=etcd/ca.crt",
        "proxy-client-cert-file=front-proxy-client.crt",
    ];
    let managers = [
        "root-ca-file=ca.crt",
        "cluster-signing-cert-file=ca.crt",
        "cluster-signing-key-file=ca.key",
    ];
    machine.write(MANIFEST, &manifest("kube-apiserver", &api_servers));
    machine.write(MANAGER, &manifest("kube-controller-manager", &managers));
    for kind in &KubeadmFile::ALL {
        let pair = match (kind.role, kind.issuer) {
            (Role::Ca, _) => CA.0.clone(),
            (_, Role::Ca) => client(&CA.0),
            _ => stranger(),
        };
        match kind.is_kubeconfig() {
            true => machine
                .write(&format!("/etc/kubernetes/{}", kind.path), &conf(&CA.0, Ca::Old.into())),
            false => write_pair(&machine, kind.path, &pair, &pair),
        }
    }
    machine
}

/// It has been switched. No API server runs on it, so that nothing is dialled.
fn worker() -> Machine {
    let machine = Machine::new();
    machine.set_stat(API_SERVER_PID, "(other) S 1");
    machine.remove(MANIFEST);
    machine.write(BUNDLE, &bundle(Cas::BOTH));
    machine.write(CLIENT_PAIR, &client(&NEW).to_pem());
    machine.replace(KUBELET_CONF, "{server:", &format!("{{{}, server:", embedded(Cas::BOTH)));
    machine
        .append(KUBELET_CONF, "    client-key: /var/lib/kubelet/pki/kubelet-client-current.pem\n");
    machine
}

fn prepare(machine: &Machine) {
    let host = host(machine);
    let files = CaFiles::read(&host, &AUTHORITIES).unwrap();
    let switch = TrustSwitch::prepare(&files, Cas::BOTH, None).unwrap();
    switch.forward().and_then(|()| switch.finish()).unwrap();
}

fn bundle(cas: Cas) -> String {
    AUTHORITIES.edited("", cas)
}

fn embedded(cas: Cas) -> String {
    format!("certificate-authority-data: '{}'", STANDARD.encode(bundle(cas)))
}

/// A kubeconfig with a certificate from `issuer`.
fn conf(issuer: &Pair, cas: Cas) -> String {
    kubeconfig(&client(issuer)).replace("{server:", &format!("{{{}, server:", embedded(cas)))
}

fn client(issuer: &Pair) -> Pair {
    let like = grant(&request_as(Profile::CLIENT, &[]), SystemTime::now(), DAY);
    reissue(&like.certificate, like.key, issuer, SystemTime::now(), DAY).unwrap()
}

//! We judge what the signer signs: Go reads each mutated request that we approve as we did.
//!
//! `MUTATED_REQUESTS=5000 FIRST_SEED=1000 scripts/e2e approver::differential --nocapture` runs more.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::ByteString;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::parse_x509_pem;

use super::mutations::{Names, mutated_request};
use super::*;
use crate::harness::text;

/// No more than the approver keeps for one requester, in a run of up to 5,000.
const REQUESTS_PER_NODE: u64 = 10;

#[test]
fn a_certificate_has_exactly_the_subject_and_the_names_that_were_judged() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, count) = (setting("FIRST_SEED", 0), setting("MUTATED_REQUESTS", 800));
    let plane = install(Plane::start());
    let _signer = spawn(
        plane.dir(),
        "kube-controller-manager --kubeconfig admin.conf --controllers=csrsigning \
         --leader-elect=false --secure-port=0 --kube-api-qps 1000 --kube-api-burst 1000 \
         --cluster-signing-cert-file ca.crt --cluster-signing-key-file ca.key",
    );

    let mut mutations = BTreeMap::new();
    for seed in first..first + count {
        let names = Names::of_node(seed / REQUESTS_PER_NODE);
        if seed == first || seed % REQUESTS_PER_NODE == 0 {
            plane.node(&names.node, &names.all().each_ref().map(String::as_str));
        }
        let (pem, applied) = mutated_request(seed, &names);
        let name = format!("seed-{seed}");
        let mut request = request_object(&names.node, &name, &[]);
        request["spec"]["request"] = json!(ByteString(pem));
        let (status, reply) = plane.try_file_as(&names.node, &request);
        // Go cannot parse it, or NodeRestriction does not find the node's name in it.
        assert!(matches!(status, 201 | 403 | 422), "{name}: {reply}");
        mutations.insert(name, applied);
    }
    // With no limit on how long it takes, as there may be very many.
    let mut once = approver(&plane, "--once");
    while once.is_running() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    once.succeed();

    let requests = eventually("the signer", || {
        let requests = plane.list(REQUESTS);
        let is_unanswered = |request: &Value| {
            let status = &request["status"];
            condition(request).as_deref() == Some(APPROVED)
                && status["certificate"].is_null()
                && status["conditions"][1].is_null()
        };
        (!requests.iter().any(is_unanswered)).then_some(requests)
    });
    let mut verdicts = BTreeMap::<String, u64>::new();
    let mut differences = Vec::new();
    for request in &requests {
        let verdict = condition(request).unwrap_or_else(|| "waiting".to_owned());
        if verdict == APPROVED {
            let name = text(&request["metadata"]["name"]);
            if let Err(difference) = compare(request) {
                differences.push(format!("{name}, {:?}: {difference}", mutations[&name]));
            }
        }
        *verdicts.entry(verdict).or_default() += 1;
    }
    println!("{count} made, {} taken by the API server: {verdicts:?}", requests.len());
    assert!(differences.is_empty(), "{differences:#?}");
    for verdict in [APPROVED, "Denied/MalformedRequest", "Denied/WrongSubject"] {
        assert!(verdicts[verdict] >= count / 50, "too few are {verdict}: {verdicts:?}");
    }
}

/// Compares the certificate with the verdict's message, which lists what was judged.
fn compare(request: &Value) -> Result<(), String> {
    let status = &request["status"];
    if let Some(failure) = status["conditions"].get(1) {
        return Err(format!("the signer refused it: {}", failure["message"]));
    }
    let pem = serde_json::from_value::<ByteString>(status["certificate"].clone()).unwrap().0;
    let pem = parse_x509_pem(&pem).unwrap().1;
    let certificate = pem.parse_x509().unwrap();
    let names = &certificate.subject_alternative_name().unwrap().unwrap().value.general_names;
    let names = names.iter().map(by_meaning).collect::<BTreeSet<_>>();
    let signed = (certificate.subject().to_string(), names);

    let message = text(&status["conditions"][0]["message"]);
    let message = message.strip_prefix("kubelet-certs: Node ").unwrap();
    let (node, names) = message.split_once(" owns ").unwrap();
    let names = names.split(", ").map(str::to_owned).collect();
    let judged = (format!("O=system:nodes, CN=system:node:{node}"), names);
    if signed != judged {
        return Err(format!("we judged {judged:?}, and it signed {signed:?}"));
    }

    let purposes = certificate.extended_key_usage().unwrap().unwrap().value;
    if !purposes.server_auth || purposes.client_auth || certificate.is_ca() {
        return Err("the certificate is not for serving alone".to_owned());
    }
    Ok(())
}

fn by_meaning(name: &GeneralName<'_>) -> String {
    match *name {
        GeneralName::DNSName(dns) => {
            format!("DNS:{}", dns.strip_suffix('.').unwrap_or(dns).to_ascii_lowercase())
        }
        GeneralName::IPAddress(bytes) => {
            let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let ip = ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            format!("IP:{}", ip.unwrap())
        }
        ref other => format!("{other:?}"),
    }
}

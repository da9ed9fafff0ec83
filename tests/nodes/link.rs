//! Each of the link's five certificates is broken in each way, and everybody has to agree.

mod extended {
    use crate::harness::{
        CP, Cluster, KUBELET_CONFIG, Node, W1, binary, install_chart, kubectl, outside, run, text,
        try_kubectl, until,
    };
    use crate::list::from_nodes;
    use crate::prometheus::Prometheus;
    use crate::rollout::{APPROVER, assert_usable, enable, succeeds};

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Fault {
        NearItsEnd,
        Expired,
        FromAnotherCa,
    }

    /// A certificate's file, its key's, and what makes its program take it up at once.
    struct Place {
        node: Node,
        file: &'static str,
        key: &'static str,
        reload: &'static str,
    }

    /// What `kubectl` shows of w1, where that is certain.
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Effect {
        None,
        NoLogs,
        NotReady,
        NoApi,
    }

    struct Case {
        place: &'static Place,
        fault: Fault,
        effect: Effect,
        check_says: &'static str,
        status_says: &'static str,
        alerts: &'static [&'static str],
    }

    const CA: Place = in_pki("/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/pki/ca.key", "true");
    const WORKERS_CA: Place = Place { node: W1, ..CA };
    const API_SERVER: Place =
        in_pki("/etc/kubernetes/pki/apiserver.crt", "/etc/kubernetes/pki/apiserver.key", "true");
    const TO_KUBELETS: Place = in_pki(
        "/etc/kubernetes/pki/apiserver-kubelet-client.crt",
        "/etc/kubernetes/pki/apiserver-kubelet-client.key",
        "pkill -KILL -x kube-apiserver",
    );
    const SERVING: Place = in_folder("/var/lib/kubelet/pki/kubelet-server-current.pem");
    const CLIENT: Place = in_folder("/var/lib/kubelet/pki/kubelet-client-current.pem");

    const fn in_pki(file: &'static str, key: &'static str, reload: &'static str) -> Place {
        Place { node: CP, file, key, reload }
    }

    const fn in_folder(file: &'static str) -> Place {
        Place { node: W1, file, key: file, reload: "systemctl restart kubelet" }
    }

    #[rustfmt::skip]
    const CASES: [Case; 15] = {
        use {Effect::*, Fault::*};
        const REFUSED: &str = "KubeletCertsLogsUnreadable ApiServerRefused";
        const LOCKED_OUT: &str = "KubeletCertsNodeNotReporting w1";
        [
            Case { place: &CLIENT, fault: NearItsEnd, effect: None, check_says: "rotateCertificates", status_says: "rotateCertificates",
                alerts: &["KubeletCertsCertificateEnding kubelet-client w1"] },
            Case { place: &CLIENT, fault: Expired, effect: NotReady, check_says: "NotReporting", status_says: "no: kubelet-client: it expired",
                alerts: &[LOCKED_OUT, "KubeletCertsCertificateUnusable kubelet-client w1 Expired"] },
            Case { place: &CLIENT, fault: FromAnotherCa, effect: NotReady, check_says: "NotReporting", status_says: "no: kubelet-client: it is from another CA",
                alerts: &[LOCKED_OUT, "KubeletCertsCertificateUnusable kubelet-client w1 UntrustedIssuer"] },
            Case { place: &SERVING, fault: NearItsEnd, effect: None, check_says: "overdue for renewal", status_says: "overdue for renewal",
                alerts: &["KubeletCertsNodeExpiring w1"] },
            Case { place: &SERVING, fault: Expired, effect: NoLogs, check_says: "AwaitingApproval", status_says: "Expired",
                alerts: &["KubeletCertsNodeNotVerified w1 AwaitingApproval"] },
            Case { place: &SERVING, fault: FromAnotherCa, effect: NoLogs, check_says: "does not chain to the CA", status_says: "unknown: kubelet-serving",
                alerts: &["KubeletCertsNodeNotVerified w1 UntrustedIssuer"] },
            Case { place: &API_SERVER, fault: NearItsEnd, effect: None, check_says: "renew --control-plane", status_says: "renew --control-plane",
                alerts: &["KubeletCertsCertificateEnding apiserver cp"] },
            Case { place: &API_SERVER, fault: Expired, effect: NoApi, check_says: "certificate expired at", status_says: "no: apiserver: it expired",
                alerts: &["KubeletCertsCertificateUnusable apiserver cp Expired"] },
            Case { place: &API_SERVER, fault: FromAnotherCa, effect: NoApi, check_says: "not from the kubeconfig's CA", status_says: "no: apiserver: it is from another CA",
                alerts: &["KubeletCertsCertificateUnusable apiserver cp UntrustedIssuer"] },
            Case { place: &TO_KUBELETS, fault: NearItsEnd, effect: None, check_says: "renew --control-plane", status_says: "renew --control-plane",
                alerts: &["KubeletCertsCertificateEnding apiserver-kubelet-client cp"] },
            Case { place: &TO_KUBELETS, fault: Expired, effect: NoLogs, check_says: "ApiServerRefused", status_says: "no: apiserver-kubelet-client: it expired",
                alerts: &[REFUSED, "KubeletCertsCertificateUnusable apiserver-kubelet-client cp Expired"] },
            Case { place: &TO_KUBELETS, fault: FromAnotherCa, effect: NoLogs, check_says: "ApiServerRefused", status_says: "no: apiserver-kubelet-client: it is from another CA",
                alerts: &[REFUSED, "KubeletCertsCertificateUnusable apiserver-kubelet-client cp UntrustedIssuer"] },
            Case { place: &WORKERS_CA, fault: FromAnotherCa, effect: NoLogs, check_says: "ApiServerRefused", status_says: "no: ca: it is not the CA",
                alerts: &["KubeletCertsCertificateUnusable ca w1 UntrustedIssuer"] },
            Case { place: &CA, fault: NearItsEnd, effect: None, check_says: "rotate-ca prepare", status_says: "rotate-ca prepare",
                alerts: &["KubeletCertsAuthorityEnding ca"] },
            Case { place: &CA, fault: Expired, effect: NoApi, check_says: "401", status_says: "no: ca: it expired",
                alerts: &["KubeletCertsCertificateUnusable ca cp Expired"] },
        ]
    };

    /// Lets `openssl ca` sign with any dates, as the cluster's CA or as a stranger.
    const SIGNERS: &str = "
        mkdir /root/signers; cd /root/signers
        cp /etc/kubernetes/pki/ca.crt cluster.crt; cp /etc/kubernetes/pki/ca.key cluster.key
        openssl req -x509 -newkey rsa:2048 -nodes -days 999 -subj /CN=stranger -keyout stranger.key -out stranger.crt
        touch index
        printf '%s\\n' [ca] default_ca=a [a] database=index new_certs_dir=. rand_serial=yes default_md=sha256 \
            policy=b copy_extensions=copyall preserve=yes unique_subject=no [b] commonName=supplied \
            organizationName=optional >config";

    #[test]
    fn all_agree_on_a_kubelets_broken_certificates() {
        break_each(&CASES[..6]);
    }

    #[test]
    fn all_agree_on_an_api_servers_broken_certificates() {
        break_each(&CASES[6..12]);
    }

    #[test]
    fn all_agree_on_a_broken_ca() {
        break_each(&CASES[12..]);
    }

    fn break_each(cases: &[Case]) {
        let cluster = Cluster::with_workers(&[W1]);
        install_chart(
            "--set monitor.hostNetwork=true,monitor.nodeCondition=true,monitor.interval=10s \
             --set monitor.logProbe.enabled=true,monitor.logProbe.pod=kube-apiserver-cp \
             --set nodeStatus.enabled=true,nodeStatus.hostNetwork=true",
        );
        kubectl(&format!("-n kube-system rollout status {APPROVER} --timeout=5m"));
        succeeds(&enable(""));
        let prometheus = Prometheus::start();
        CP.sh(SIGNERS);
        // Either would mend what is broken here.
        kubectl(&format!("-n kube-system scale {APPROVER} --replicas 0"));
        W1.sh(&format!("sed -i /rotateCertificates/d {KUBELET_CONFIG}; systemctl restart kubelet"));

        for case @ Case { place, fault, .. } in cases {
            let Place { node, file, reload, .. } = place;
            cluster.stage(&format!("{file} on {}: {fault:?}", node.name));
            node.sh(&format!("cat {file} >/root/good"));
            let key = "sed -n '/BEGIN.*KEY/,$p' /root/good";
            node.sh(&format!("(echo '{}'; {key}) >{file}; {reload}", spoilt(place, *fault)));
            until(&format!("{:?}", case.effect), || effect() == case.effect);
            prometheus.await_among_alerts(case.alerts);
            assert_agreement(case);
            eprintln!("{:?}", prometheus.alerts());

            node.sh(&format!("cat /root/good >{file}; {reload}"));
            kubectl_when_it_works("delete csr --all");
            until("all is well again", || {
                effect() == Effect::None && prometheus.alerts().is_empty()
            });
            assert_usable(&[CP, W1]);
        }
        succeeds("check --wait 2m");
    }

    #[track_caller]
    fn assert_agreement(case: &Case) {
        let checked = run(&mut outside(&format!(
            "{} {}",
            binary(),
            from_nodes("check --detailed-exit-code")
        )));
        let status = run(&mut case.place.node.command("kubelet-certs status"));
        eprintln!("{}\n{}", text(&checked), text(&status));
        let codes = match case.effect {
            Effect::None => [0, 0],
            // A node cannot see whether the API server has a CA of its own for kubelets.
            Effect::NoLogs if case.status_says.starts_with("unknown") => [1, 0],
            Effect::NoLogs | Effect::NotReady => [1, 1],
            Effect::NoApi => [4, 1],
        };
        assert_eq!([checked.status.code(), status.status.code()], codes.map(Some));
        assert!(
            text(&checked).contains(case.check_says) && text(&status).contains(case.status_says)
        );
        assert_eq!(effect(), case.effect);
    }

    fn effect() -> Effect {
        let ready = r#"get node w1 -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'"#;
        let pod = "-n kube-system get pods -o name --field-selector spec.nodeName=w1 \
                   -l app.kubernetes.io/component=node-status";
        match try_kubectl(ready).zip(try_kubectl(pod)) {
            None => Effect::NoApi,
            Some((ready, _)) if ready != "True" => Effect::NotReady,
            Some((_, pod)) if try_kubectl(&format!("-n kube-system logs {pod}")).is_none() => {
                Effect::NoLogs
            }
            Some(_) => Effect::None,
        }
    }

    fn kubectl_when_it_works(words: &str) {
        until(words, || try_kubectl(words).is_some());
    }

    /// The same certificate for the same key, with this fault.
    fn spoilt(Place { node, file, key, .. }: &Place, fault: Fault) -> String {
        let is_ca = file.ends_with("/ca.crt");
        if is_ca && fault == Fault::FromAnotherCa {
            return CP.sh("cat /root/signers/stranger.crt");
        }
        let (signer, end) = match fault {
            Fault::NearItsEnd => ("cluster", "+1 day"),
            // A kubelet does not start with one that has expired, so it gets the time for that.
            Fault::Expired => ("cluster", "+20 seconds"),
            Fault::FromAnotherCa => ("stranger", "+900 days"),
        };
        let request = node
            .sh(&format!("openssl x509 -x509toreq -copy_extensions copyall -in {file} -key {key}"));
        CP.sh(&format!(
            "cd /root/signers; echo '{request}' >request; at() {{ date -ud \"$1\" +%Y%m%d%H%M%SZ; }}
             openssl ca -config config -batch -notext -in request -cert {signer}.crt -keyfile {signer}.key \
                 -startdate $(at '-364 days') -enddate $(at '{end}') {}",
            if is_ca { "-selfsign" } else { "" }
        ))
    }
}

//! The verdict on any certificate of a cluster: whether it is of use, and whether it will stay so.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::cure::Cure;
use super::verdict::Verdict;
use crate::certificate::Trust;
use crate::cli::gauges::{CertificateSeries, CertificateView};
use crate::cli::view::{Record, Remark, Renewer, Role, Source, Unseen};
use crate::rotation::renewal_window;
use crate::{Certificate, Reason, clock, text};

/// Every certificate that was seen, soonest to end first, and what was not seen.
#[derive(Debug, Default)]
pub(crate) struct Certificates {
    pub(crate) judged: Vec<Judged>,
    pub(crate) unseen: Vec<Unseen>,
}

#[derive(Clone, Debug)]
pub(crate) struct Judged {
    pub(crate) record: Record,
    pub(crate) verdict: Verdict,
    /// Something renews it by itself, and is not known to be late or held up.
    pub(crate) is_renewed_in_time: bool,
}

impl Certificates {
    pub(crate) fn new(mut judged: Vec<Judged>, unseen: Vec<Unseen>) -> Self {
        judged.sort_by(|Judged { record: a, .. }, Judged { record: b, .. }| {
            (a.not_after, a.role, &a.node).cmp(&(b.not_after, b.role, &b.node))
        });
        Self { judged, unseen }
    }

    pub(crate) fn series(&self) -> CertificateView {
        let unseen = |it: &Unseen| (it.what.clone(), it.node.clone().unwrap_or_default());
        let seen = self.judged.iter().filter_map(Judged::series).collect();
        let damaged = self.unseen.iter().filter(|it| it.damaged.is_some()).map(unseen).collect();
        CertificateView::new(seen, self.unseen.iter().map(unseen).collect(), damaged)
    }

    /// The title and the fault of the first to be mended. A kubelet's serving one is left out.
    pub(crate) fn first_failure(&self) -> Option<(Role, String, &str)> {
        let failed = self.judged.iter().filter(|it| it.has_failed());
        let failed = failed.map(|it| (it.record.role, it.record.title(), &*it.verdict.message));
        let damaged = self.unseen.iter().filter_map(|it| Some((it.damaged?, it.title(), &*it.why)));
        failed.chain(damaged).filter(|it| it.0 != Role::KubeletServing).min_by_key(|it| it.0)
    }
}

impl Judged {
    pub(crate) fn new(record: Record, now: SystemTime) -> Self {
        let is_renewed_in_time = record.renewer.is_automatic() && !is_overdue(&record, now);
        let mut verdict = judge(&record, now);
        if record.source == Source::Inferred && !verdict.is_ready() {
            verdict.message = format!("if it was made with apiserver.crt, {}", verdict.message);
            verdict.is_certain = false;
            verdict.cure = Cure::Renew(Role::ApiServer);
        }
        Self { record, verdict, is_renewed_in_time }
    }

    /// For a serving certificate, of which more is known than a record holds.
    pub(crate) fn overruled_by(self, verdict: &Verdict) -> Self {
        // Whoever has put a kubelet's default into a CA bundle has chosen to trust it.
        if verdict.is_ready() && self.record.remark != Some(Remark::KubeletDefault) {
            self
        } else {
            Self { verdict: verdict.clone(), ..self }
        }
    }

    /// It is of no use now. Any other verdict but `Ready` is a warning.
    pub(crate) fn has_failed(&self) -> bool {
        let Verdict { reason, is_certain, .. } = self.verdict;
        is_certain && !matches!(reason, Reason::Ready | Reason::Expiring | Reason::StaleCertificate)
    }

    /// `None` for a spare CA, whose end must raise no alert.
    pub(crate) fn series(&self) -> Option<CertificateSeries> {
        let Self { record, verdict, is_renewed_in_time } = self;
        (record.remark != Some(Remark::Spare)).then(|| CertificateSeries {
            role: record.role.as_str().into(),
            node: record.node.clone().unwrap_or_default(),
            source: record.source.as_str().into(),
            not_after: clock::to_unix(record.not_after).as_secs(),
            // The alert's fixed notice would otherwise never be silent for a short-lived one.
            is_renewed_in_time: *is_renewed_in_time
                || (record.renewer == Renewer::Unknown
                    && goes_by_lifetime(record)
                    && verdict.is_ready()),
            problem: (verdict.is_certain && !verdict.is_ready()).then_some(verdict.reason),
        })
    }

    /// Whether it ends by `limit`, with nothing on time to renew it.
    pub(crate) fn runs_out_by(&self, limit: SystemTime) -> bool {
        let Record { not_after, remark, .. } = self.record;
        not_after <= limit && !self.is_renewed_in_time && remark != Some(Remark::Spare)
    }
}

/// The CAs of a bundle. Those that none of `leaves` depends on are marked as spare, since a bundle
/// keeps an old CA for a while, and its end then harms nothing.
pub(crate) fn authority_records(
    role: Role,
    bundle: &Trust,
    leaves: &[&Certificate],
    source: Source,
    renewer: Renewer,
) -> Vec<Record> {
    let members = bundle.members().collect::<Vec<_>>();
    let issuer_of = |leaf: &&Certificate| {
        let chain =
            leaf.chain().iter().filter_map(|der| Certificate::from_chain(vec![der.clone()]).ok());
        let chain = chain.collect::<Vec<_>>();
        // Names first, as a bundle can have hundreds of CAs.
        let has_issued = |ca: &&Certificate| {
            chain.iter().any(|it| it.issuer() == ca.subject() || it == *ca)
                && bundle.only(|der| *der == ca.chain()[0]).has_issued(leaf)
        };
        members.iter().filter(has_issued).max_by_key(|ca| ca.not_after())
    };
    let mut in_use = leaves.iter().filter_map(issuer_of).collect::<Vec<_>>();
    if in_use.is_empty() {
        in_use.extend(members.iter().max_by_key(|ca| ca.not_after()));
    }
    let record = |ca: &Certificate| {
        let is_above =
            |used: &Certificate| used.issuer() == ca.subject() && used.issuer() != used.subject();
        let is_needed = in_use.iter().any(|used| *used == ca || is_above(used));
        Record {
            remark: (!is_needed).then_some(Remark::Spare),
            ..Record::new(role, ca, source, renewer)
        }
    };
    members.iter().map(record).collect()
}

/// A CA that the control plane has left is no spare while a kubelet still serves from it.
pub(crate) fn mind_what_kubelets_serve<'a>(
    records: &mut [Record],
    bundle: Option<&Trust>,
    served: impl Iterator<Item = &'a Certificate>,
) {
    let is_spare = |it: &Record| it.remark == Some(Remark::Spare);
    let Some(bundle) = bundle.filter(|_| records.iter().any(is_spare)) else { return };
    let by_issuer = served.map(|it| (it.issuer_id(), it)).collect::<BTreeMap<_, _>>();
    let leaves = Vec::from_iter(by_issuer.into_values().filter(|it| bundle.has_issued(it)));
    if leaves.is_empty() {
        return;
    }
    let needed = authority_records(Role::Ca, bundle, &leaves, Source::Cluster, Renewer::Unknown);
    for record in records.iter_mut().filter(|it| is_spare(it)) {
        if needed.iter().any(|it| it.sha256 == record.sha256 && !is_spare(it)) {
            record.remark = None;
        }
    }
}

fn judge(record: &Record, now: SystemTime) -> Verdict {
    let Record { role, renewer, not_before, not_after, .. } = *record;
    let is_client = role == Role::KubeletClient;
    let failed = |reason, message: String, cure| Verdict::certain(reason, message).with_cure(cure);
    let other_authority = || {
        if role.is_authority() {
            let message = "it is not the CA that this node's other files are from".to_owned();
            return failed(Reason::UntrustedIssuer, message, Cure::PutBackAuthority);
        }
        let message =
            format!("it is from another CA than the cluster's, {}", text::quoted(&record.issuer));
        failed(Reason::UntrustedIssuer, message, Cure::after_the_end(role))
    };
    match record.remark {
        Some(Remark::Spare) => {
            Verdict::certain(Reason::Ready, "another CA of its bundle is in use")
        }
        Some(Remark::KubeletDefault) => {
            let message = "it is the kubelet's self-signed default".to_owned();
            failed(Reason::UntrustedIssuer, message, Cure::KubeletDefault)
        }
        _ if now < not_before => {
            let message = format!("it is not valid until {}", text::moment(not_before, now));
            failed(Reason::Expired, message, if is_client { Cure::NodeClock } else { Cure::Clock })
        }
        _ if now > not_after => {
            let mut message = format!("it expired at {}", text::moment(not_after, now));
            if matches!(renewer, Renewer::RotationOff | Renewer::Embedded) {
                message += &format!(", and {}", renewer.explanation());
            }
            failed(Reason::Expired, message, Cure::after_the_end(role))
        }
        Some(Remark::OtherAuthority) => other_authority(),
        Some(Remark::OtherNode) => {
            let message =
                format!("it is for {}, which is not this node", text::quoted(&record.subject));
            failed(Reason::NoCertificate, message, Cure::Renew(role))
        }
        Some(Remark::Unfit) => failed(
            Reason::BadCertificate,
            "it is not fit for this use".to_owned(),
            Cure::MakeAnew(role),
        ),
        Some(Remark::WithoutKey) => failed(
            Reason::BadCertificate,
            "its key is lost, damaged or another certificate's".to_owned(),
            Cure::after_the_end(role),
        ),
        Some(Remark::NotTakenUp(holder)) => {
            let stale = format!("{} still runs with what this file held before", holder.name());
            if !is_near_its_end(record, now) {
                return failed(Reason::StaleCertificate, stale, Cure::Restart(holder));
            }
            // A restart would take up a certificate that is about to end, and so cure nothing.
            let ending = near_its_end(record, now);
            Verdict { message: format!("{}; also, {stale}", ending.message), ..ending }
        }
        _ if is_near_its_end(record, now) => near_its_end(record, now),
        Some(Remark::PerhapsOtherAuthority) => Verdict { is_certain: false, ..other_authority() },
        None => Verdict::certain(Reason::Ready, "it is in date"),
    }
}

fn near_its_end(record: &Record, now: SystemTime) -> Verdict {
    let Record { renewer, not_before, not_after, .. } = *record;
    let why = if goes_by_lifetime(record) {
        let (_, latest) = renewal_window(not_before, not_after);
        format!("is overdue for renewal since {}", text::time(latest))
    } else {
        renewer.explanation().to_owned()
    };
    let message = format!("it ends at {}, and {why}", text::moment(not_after, now));
    Verdict::certain(Reason::Expiring, message).with_cure(Cure::before_the_end(record))
}

fn is_near_its_end(record: &Record, now: SystemTime) -> bool {
    if goes_by_lifetime(record) {
        return is_overdue(record, now);
    }
    let notice = if record.role.is_authority() { NOTICE_FOR_A_CA } else { NOTICE };
    clock::between(now, record.not_after) < notice
}

/// A kubelet's may be somebody's own that lasts a day, and a fixed notice would never be silent.
fn goes_by_lifetime(Record { role, renewer, .. }: &Record) -> bool {
    renewer.is_automatic() || (role.is_kubelets() && *renewer == Renewer::Unknown)
}

/// A plugin is run again only when its certificate has ended.
fn is_overdue(record: &Record, now: SystemTime) -> bool {
    record.renewer != Renewer::Plugin && now > renewal_window(record.not_before, record.not_after).1
}

/// `metrics/rules.yaml` has the same two.
const NOTICE: Duration = Duration::from_hours(30 * 24);
const NOTICE_FOR_A_CA: Duration = Duration::from_hours(90 * 24);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::diagnosis::samples::{DAY, certificate, now};
    use crate::cli::view::{Distribution, Holder};

    #[test]
    fn a_ca_is_spare_only_if_no_kubelet_serves_from_it() {
        let new = crate::signer::Authority::generate("new").unwrap().0.certificate;
        let members = [&crate::certificate::samples::CA.0.certificate, &new];
        let bundle = members.iter().map(|it| it.chain()[0].clone()).collect();
        let bundle = Trust::new(bundle, &crate::crypto::provider()).unwrap();
        for (name, served, remark) in
            [("one does", certificate(1, 1), None), ("none does", new.clone(), Some(Remark::Spare))]
        {
            let mut records =
                authority_records(Role::Ca, &bundle, &[&new], Source::Cluster, Renewer::Nothing);
            mind_what_kubelets_serve(&mut records, Some(&bundle), [&served].into_iter());
            assert_eq!([records[0].remark, records[1].remark], [remark, None], "{name}");
        }
    }

    #[test]
    fn each_certificate_gets_its_reason_and_the_command_that_mends_it() {
        use Reason::{Expired, Expiring, Ready, StaleCertificate, UntrustedIssuer};
        use Renewer::{Embedded, Kubelet, Nothing, Platform, Plugin, RotationOff, Unknown};
        use Role::{ApiServer, ApiServerKubeletClient, Ca, KubeletClient, SchedulerConf};
        let record = |role, renewer, lifetime: u32, left: i32| {
            let not_after = now() + (left + 1000).unsigned_abs() * DAY - 1000 * DAY;
            let like = Record::new(role, &certificate(1, 1), Source::File, renewer);
            Record { not_before: not_after - lifetime * DAY, not_after, ..like }
        };
        let remarked =
            |role, remark| Record { remark: Some(remark), ..record(role, Nothing, 365, 300) };
        let spare = Record { remark: Some(Remark::Spare), ..record(Ca, Nothing, 365, -1) };
        let inferred = Record { source: Source::Inferred, ..record(ApiServer, Nothing, 365, -1) };
        let stale = remarked(SchedulerConf, Remark::NotTakenUp(Holder::Scheduler));
        let stale_and_ending = Record { remark: stale.remark, ..record(Ca, Nothing, 365, 1) };
        for (name, record, reason, has_failed, says) in [
            ("a year left", record(ApiServer, Nothing, 365, 364), Ready, false, "in date"),
            (
                "a month left",
                record(ApiServer, Nothing, 365, 29),
                Expiring,
                false,
                "renew --control-plane`",
            ),
            (
                "made for a day",
                record(ApiServerKubeletClient, Nothing, 1, 1),
                Expiring,
                false,
                "five minutes",
            ),
            (
                "expired",
                record(SchedulerConf, Nothing, 365, -1),
                Expired,
                true,
                "renew --control-plane`",
            ),
            (
                "and stops the API",
                record(ApiServer, Nothing, 365, -1),
                Expired,
                true,
                "renew --local`",
            ),
            (
                "not valid yet",
                record(ApiServer, Nothing, 10, 20),
                Expired,
                true,
                "until 2024-10-14",
            ),
            (
                "a CA needs more notice",
                record(Ca, Nothing, 3650, 89),
                Expiring,
                false,
                "rotate-ca prepare",
            ),
            ("a CA that nothing is from", spare, Ready, false, "another CA of its bundle"),
            ("a platform's, on time", record(ApiServer, Platform, 30, 10), Ready, false, ""),
            (
                "a platform's, overdue",
                record(ApiServer, Platform, 30, 2),
                Expiring,
                false,
                "overdue",
            ),
            ("a plugin's", record(Role::Kubeconfig, Plugin, 100, 1), Ready, false, ""),
            ("rotated on time", record(KubeletClient, Kubelet, 10, 2), Ready, false, ""),
            ("rotated late", record(KubeletClient, Kubelet, 365, 2), Expiring, false, "get csr"),
            (
                "not rotated",
                record(KubeletClient, RotationOff, 365, 2),
                Expiring,
                false,
                "misspelt",
            ),
            (
                "embedded",
                record(KubeletClient, Embedded, 365, 1),
                Expiring,
                false,
                "will not start",
            ),
            (
                "somebody's own, for a week",
                record(Role::KubeletServing, Unknown, 7, 3),
                Ready,
                false,
                "",
            ),
            (
                "from another CA",
                remarked(KubeletClient, Remark::OtherAuthority),
                UntrustedIssuer,
                true,
                "bootstrap",
            ),
            (
                "perhaps",
                remarked(KubeletClient, Remark::PerhapsOtherAuthority),
                UntrustedIssuer,
                false,
                "",
            ),
            ("not taken up", stale, StaleCertificate, false, "Restart kube-scheduler"),
            (
                "not taken up, and near its end",
                stale_and_ending,
                Expiring,
                false,
                "rotate-ca prepare",
            ),
            ("only inferred", inferred, Expired, false, "if it was made with"),
        ] {
            let judged = Judged::new(record, now());
            let Verdict { message, cure, .. } = &judged.verdict;
            let words = format!("{message}. {}", cure.text(Distribution::Kubeadm));
            assert_eq!(
                (judged.verdict.reason, judged.has_failed()),
                (reason, has_failed),
                "{name}"
            );
            assert!(words.contains(says), "{name}: {words}");
        }
    }
}

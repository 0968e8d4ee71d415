//! Where the service's logs, spans and metrics go.
//!
//! Only Belay's own events are taken: those of its dependencies may hold payloads.

use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Layer as _, SubscriberExt as _};
use tracing_subscriber::util::SubscriberInitExt as _;

use crate::result::{Result, invalid};

const BUCKET_SECONDS: [f64; 15] =
    [0.000_1, 0.000_25, 0.000_5, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const UPKEEP_PAUSE: Duration = Duration::from_secs(5);
const OTLP_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];

/// Sends the last spans when it is dropped.
pub(crate) struct ExportGuard {
    #[cfg(feature = "otlp")]
    _otlp: Option<otlp::Provider>,
}

/// Logs one JSON object a line to standard error. It must run outside the async runtime.
pub(crate) fn start(level: Level) -> Result<ExportGuard> {
    let ours = |level| Targets::new().with_target("belay", level);
    let logs = tracing_subscriber::fmt::layer().json().with_span_list(false).with_target(false);
    let subscriber = tracing_subscriber::registry().with(logs.with_writer(std::io::stderr).with_filter(ours(level)));
    let exports = OTLP_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|url| !url.is_empty()));
    #[cfg(feature = "otlp")]
    {
        let provider = exports.then(otlp::Provider::start).transpose()?;
        let _ = subscriber.with(provider.as_ref().map(|it| it.layer().with_filter(ours(Level::INFO)))).try_init();
        Ok(ExportGuard { _otlp: provider })
    }
    #[cfg(not(feature = "otlp"))]
    {
        let _ = subscriber.try_init();
        if exports {
            tracing::warn!(target: "belay", "this build exports no spans; install it with `--features otlp`");
        }
        Ok(ExportGuard {})
    }
}

/// Starts to keep the process's metrics, and returns what renders them.
pub(crate) fn record_metrics() -> Result<impl Fn() -> String + Send + Sync + use<>> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&BUCKET_SECONDS)
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(|error| invalid(format!("metrics cannot be kept ({error}); take `metrics_token` out")))?;
    // Prometheus sees no increase in a counter that first appears at 1, and these may be rare.
    metrics::counter!("belay_store_failures_total").increment(0);
    for outcome in ["new", "reused", "in_progress", "conflict"] {
        metrics::counter!("belay_idempotency_claims_total", "outcome" => outcome).increment(0);
    }
    let kept = metrics.clone();
    // Histogram samples pile up until a scrape or an upkeep sorts them into buckets, and there may be no scraper.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_PAUSE).await;
            kept.run_upkeep();
        }
    });
    Ok(move || metrics.render())
}

#[cfg(feature = "otlp")]
mod otlp {
    use opentelemetry::trace::TracerProvider as _;
    use opentelemetry_sdk::Resource;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use tracing_subscriber::Layer;
    use tracing_subscriber::registry::LookupSpan;

    use crate::result::{Result, invalid};

    pub(super) struct Provider(SdkTracerProvider);

    impl Provider {
        pub(super) fn start() -> Result<Self> {
            // The exporter's client has no cryptography of its own.
            #[allow(deprecated, reason = "ring lacks post-quantum key exchange")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build().map_err(|_| {
                invalid("spans cannot be exported; check the variables that start with OTEL_EXPORTER_OTLP")
            })?;
            let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "belay".into());
            let resource = Resource::builder().with_service_name(name).build();
            Ok(Self(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build()))
        }

        pub(super) fn layer<S: tracing::Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
            tracing_opentelemetry::layer().with_location(false).with_threads(false).with_tracer(self.0.tracer("belay"))
        }
    }

    impl Drop for Provider {
        fn drop(&mut self) {
            let _ = self.0.shutdown();
        }
    }
}

package credbroker

import (
	"context"
	"log/slog"
	"net/url"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/version"
)

// startTracing returns a provider, and a function that sends its last spans.
// The standard OTEL_* variables set the sampler and the exporter's headers.
func startTracing(
	ctx context.Context, collector string, logger *slog.Logger,
) (*sdktrace.TracerProvider, func(), error) {
	u, err := url.Parse(collector)
	if err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, nil, cli.Usagef("--otlp-endpoint must be a URL such as https://collector:4317, " +
			"or http:// for no TLS")
	}
	exporter, err := otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(collector))
	if err != nil {
		return nil, nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("traces were lost", "error", err) }))
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(resource.NewSchemaless(
		attribute.String("service.name", "credbroker"), attribute.String("service.version", version.String()))))
	return provider, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}

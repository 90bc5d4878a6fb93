package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// plain is the column that the TLS rows are compared with, measured in the same trial.
const plain = "without TLS"

var withAndWithoutTLS = []side{
	tapedeckWith(ours, tapedeckSettings{secure: mutualTLS}),
	tapedeckWith(plain, tapedeckSettings{}),
}

func init() {
	besidePlain := []target{{Against: plain}}
	speedSuite.columns = append(speedSuite.columns, plain)
	speedSuite.trials = append(speedSuite.trials, []trial{
		{sides: withAndWithoutTLS, measure: recordAndReplayWithTLS, released: true, rows: []row{
			{ID: "record-tls", Title: "Record, 100 B, mutual TLS", Unit: "MB/s", Targets: []target{{plain, atLeast, 0.7}}},
			{ID: "replay-tls", Title: "Replay, 100 B, mutual TLS", Unit: "MB/s", Targets: []target{{plain, atLeast, 0.65}}},
		}},
		{sides: withAndWithoutTLS, measure: recordLargeWithTLS, released: true, rows: []row{
			{ID: "record-1k-tls", Title: "Record, 1 KiB, mutual TLS", Unit: "MB/s", Targets: []target{{plain, atLeast, 0.7}}},
		}},
		{sides: withAndWithoutTLS, measure: latenciesWithTLS, released: true, rows: []row{
			{ID: "round-trip-tls", Title: "Round trip, p50, mutual TLS", Unit: "µs", Targets: []target{{plain, atMost, 1.1}}},
			{ID: "open-loop-tls", Title: "At 10,000 msg/s, p99, mutual TLS", Unit: "µs", Targets: besidePlain},
		}},
		{sides: withAndWithoutTLS, measure: failover("kill-tls", syscall.SIGKILL), released: true, rows: []row{
			{ID: "kill-tls", Title: "Pause after the leader is killed, mutual TLS", Unit: "ms", Targets: besidePlain},
		}},
	}...)
}

func recordAndReplayWithTLS(ctx context.Context, s *sample, sys system) error {
	return recordAndReplay(ctx, s, sys, "record-tls", "replay-tls")
}

func recordLargeWithTLS(ctx context.Context, s *sample, sys system) error {
	_, err := recordRow(ctx, s, sys, "record-1k-tls", largeBytes, large)
	return err
}

func latenciesWithTLS(ctx context.Context, s *sample, sys system) error {
	return latenciesAs(ctx, s, sys, "round-trip-tls", "open-loop-tls")
}

// mutualTLS gives the members one certificate between them, since they share a host.
func mutualTLS(ctx context.Context, g *group, host string) (flags []string, options client.Options, err error) {
	dir := filepath.Join(g.data, "certs")
	for _, step := range [][]string{{"init"}, {"member", "member", host}, {"client", "bench", "--role", "admin"}} {
		line := append([]string{g.binary, "certs"}, append(step, "--dir", dir)...)
		if out, err := command(ctx, line...).CombinedOutput(); err != nil {
			return nil, options, fmt.Errorf("clusterctl certs %s: %w: %s", step[0], err, out)
		}
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	ca, caErr := os.ReadFile(in("ca.crt"))
	own, err := tls.LoadX509KeyPair(in("bench.crt"), in("bench.key"))
	options.TLS = &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{own}}
	options.TLS.RootCAs.AppendCertsFromPEM(ca)
	return []string{"--tls-ca", in("ca.crt"), "--tls-cert", in("member.crt"), "--tls-key", in("member.key")}, options, errors.Join(caErr, err)
}

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// plain is the column that the TLS rows are compared with, measured in the same trial.
const plain = "without TLS"

func init() {
	speedSuite.columns = append(speedSuite.columns, plain)
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckWith(ours, tapedeckSettings{secure: mutualTLS}), tapedeckWith(plain, tapedeckSettings{})},
		measure: func(ctx context.Context, s *sample, sys system) error {
			return recordAndReplay(ctx, s, sys, "record-tls", "replay-tls")
		},
		rows: []row{
			{ID: "record-tls", Title: "Record, 100 B, mutual TLS", Unit: "MB/s", Targets: []target{{Against: plain}}},
			{ID: "replay-tls", Title: "Replay, 100 B, mutual TLS", Unit: "MB/s", Targets: []target{{Against: plain}}},
		},
	})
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

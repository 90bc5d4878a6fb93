package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// credentials reads the variables that clusterctl does. With none set, it suits an open cluster.
func credentials() (client.Options, error) {
	ca, caErr := fileIn("TAPEDECK_TLS_CA")
	cert, certErr := fileIn("TAPEDECK_TLS_CERT")
	key, keyErr := fileIn("TAPEDECK_TLS_KEY")
	token, tokenErr := fileIn("TAPEDECK_TOKEN_FILE")
	options := client.Options{Token: os.Getenv("TAPEDECK_TOKEN")}
	if token != nil {
		options.Token = string(token)
	}
	if err := errors.Join(caErr, certErr, keyErr, tokenErr); err != nil || ca == nil && cert == nil && key == nil {
		return options, err
	}
	options.TLS = &tls.Config{MinVersion: tls.VersionTLS13}
	if ca != nil {
		if options.TLS.RootCAs = x509.NewCertPool(); !options.TLS.RootCAs.AppendCertsFromPEM(ca) {
			return options, errors.New("the file in TAPEDECK_TLS_CA holds no PEM certificate; check that it is the right one")
		}
	}
	if cert != nil || key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return options, fmt.Errorf("TAPEDECK_TLS_CERT and TAPEDECK_TLS_KEY must name a certificate and its key: %w", err)
		}
		options.TLS.Certificates = []tls.Certificate{pair}
	}
	return options, nil
}

// fileIn reads the file that a variable names, or returns nil if it names none.
func fileIn(variable string) ([]byte, error) {
	path := os.Getenv(variable)
	if path == "" {
		return nil, nil
	}
	content, err := os.ReadFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok { // the path may be a secret, given by mistake
		return nil, fmt.Errorf("cannot read the file that %s names: %w", variable, failure.Err)
	}
	return bytes.TrimPrefix(content, []byte("\uFEFF")), err
}

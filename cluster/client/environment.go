package client

import (
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// FromEnv returns what to give New, from the variables that clusterctl reads:
//
//   - TAPEDECK_CLUSTER has the addresses, with commas between them. Without it they are those of "clusterctl local".
//   - TAPEDECK_TLS_CA, TAPEDECK_TLS_CERT and TAPEDECK_TLS_KEY name PEM files. The certificate is read again for
//     each connection, so a program outlives its renewal.
//   - TAPEDECK_TOKEN_FILE names a file that holds a token. Without it, TAPEDECK_TOKEN is the token.
//
// A file that cannot be used is ErrInvalid. No error quotes a secret.
func FromEnv() (addresses []string, options Options, err error) {
	found := credfile.FromEnvironment()
	options.TLS, options.Token, err = found.Load()
	if err != nil {
		return nil, Options{}, fault.From(err, fault.Invalid)
	}
	return credfile.SplitAddresses(found.Cluster), options, nil
}

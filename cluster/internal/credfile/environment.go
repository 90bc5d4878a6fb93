package credfile

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"
)

// LocalCluster is where "clusterctl local" listens, and so where a client looks if it is told nothing.
const LocalCluster = "127.0.0.1:7101,127.0.0.1:7102,127.0.0.1:7103"

// ErrHalfAPair is for a certificate without its key, or the other way round.
var ErrHalfAPair = errors.New("--tls-cert and --tls-key go together, as do TAPEDECK_TLS_CERT and TAPEDECK_TLS_KEY; " +
	"give both")

// Client says where a client finds its cluster and its credentials.
type Client struct {
	// Cluster has addresses with commas between them.
	Cluster string
	Files   Files
	// TokenFile comes before Token, if there are both.
	TokenFile, Token string
}

// FromEnvironment reads the variables, and no file yet.
func FromEnvironment() Client {
	return Client{
		Cluster: cmp.Or(os.Getenv("TAPEDECK_CLUSTER"), LocalCluster),
		Files: Files{
			CA:   os.Getenv("TAPEDECK_TLS_CA"),
			Cert: os.Getenv("TAPEDECK_TLS_CERT"),
			Key:  os.Getenv("TAPEDECK_TLS_KEY"),
		},
		TokenFile: os.Getenv("TAPEDECK_TOKEN_FILE"),
		Token:     os.Getenv("TAPEDECK_TOKEN"),
	}
}

// SplitAddresses reads a list with commas, and perhaps spaces, between its addresses.
func SplitAddresses(list string) (each []string) {
	for address := range strings.SplitSeq(list, ",") {
		if address = strings.TrimSpace(address); address != "" {
			each = append(each, address)
		}
	}
	return each
}

// Load reads the files. The TLS is nil if none of its files is named, and the token empty if there is none.
func (c Client) Load() (config *tls.Config, token string, err error) {
	if (c.Files.Cert == "") != (c.Files.Key == "") {
		return nil, "", ErrHalfAPair
	}
	if c.Files != (Files{}) {
		if config, err = ClientConfig(c.Files); err != nil {
			return nil, "", err
		}
	}
	switch {
	case c.TokenFile != "":
		token, err = ReadSecret(c.TokenFile)
	case c.Token != "":
		if token, err = CleanSecret(c.Token); err != nil {
			err = fmt.Errorf("TAPEDECK_TOKEN: %w", err)
		}
	}
	return config, token, err
}

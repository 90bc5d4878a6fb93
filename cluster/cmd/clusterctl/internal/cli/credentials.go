package cli

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// credentials is how a command proves itself to a cluster. For serve, the settings of the same names
// take the place of these flags.
type credentials struct {
	files     credfile.Files
	tokenFile string
	flags     *pflag.FlagSet
}

func (c *credentials) bind(flags *pflag.FlagSet) {
	c.flags = flags
	flags.StringVar(&c.files.CA, "tls-ca", "", "use TLS, and trust the CA in `FILE`; also TAPEDECK_TLS_CA")
	flags.StringVar(&c.files.Cert, "tls-cert", "", "the client's certificate `FILE`; also TAPEDECK_TLS_CERT")
	flags.StringVar(&c.files.Key, "tls-key", "", "its key `FILE`; also TAPEDECK_TLS_KEY")
	flags.StringVar(&c.tokenFile, "token-file", "",
		"a `FILE` that holds a token; also TAPEDECK_TOKEN_FILE, or the token in TAPEDECK_TOKEN")
}

// addTo reads the files. It looks at the variables only now, so that help never prints their values.
func (c *credentials) addTo(options client.Options) (_ client.Options, err error) {
	given := credfile.FromEnvironment()
	if c.flags.Changed("tls-ca") {
		given.Files.CA = c.files.CA
	}
	if c.flags.Changed("tls-cert") {
		given.Files.Cert = c.files.Cert
	}
	if c.flags.Changed("tls-key") {
		given.Files.Key = c.files.Key
	}
	if c.flags.Changed("token-file") {
		given.TokenFile, given.Token = c.tokenFile, ""
	}
	options.TLS, options.Token, err = given.Load()
	if errors.Is(err, credfile.ErrHalfAPair) {
		err = usageError{err}
	}
	return options, err
}

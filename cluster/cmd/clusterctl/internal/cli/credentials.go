package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

// credentials is how a command proves itself to a cluster. For serve, the settings of the same names
// take the place of these flags.
type credentials struct {
	files     access.Files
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

// given looks at the variable only now, so that help never prints its value.
func (c *credentials) given(flag, value string) string {
	if c.flags.Changed(flag) {
		return value
	}
	return os.Getenv(settings.Prefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

// addTo reads the files.
func (c *credentials) addTo(options client.Options) (_ client.Options, err error) {
	files := access.Files{
		CA:   c.given("tls-ca", c.files.CA),
		Cert: c.given("tls-cert", c.files.Cert),
		Key:  c.given("tls-key", c.files.Key),
	}
	if (files.Cert == "") != (files.Key == "") {
		return options, usageError{errors.New("--tls-cert and --tls-key go together; give both")}
	}
	if files != (access.Files{}) {
		options.TLS, err = access.ClientConfig(files)
		if err != nil {
			return options, err
		}
	}
	if path := c.given("token-file", c.tokenFile); path != "" {
		options.Token, err = access.ReadSecret(path)
	} else if secret := os.Getenv(settings.Prefix + "TOKEN"); secret != "" && !c.flags.Changed("token-file") {
		options.Token, err = access.CleanSecret(secret)
		if err != nil {
			err = fmt.Errorf("%sTOKEN: %w", settings.Prefix, err)
		}
	}
	return options, err
}

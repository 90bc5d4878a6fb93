package trial

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// The holders of a secured trial's tokens. Only the operator, which is the trial itself, is an admin.
const (
	operator = "operator"
	trading  = "trading" // the engines and gateways
	auditing = "auditing"
)

func (t *trial) certs(name string) string { return filepath.Join(t.dir, "certs", name) }

// makeCredentials returns the operator's. It makes none unless the trial is secured.
func (t *trial) makeCredentials() (client.Options, error) {
	if !t.Secure {
		return client.Options{}, nil
	}
	commands := [][]string{
		{"init"},
		{"token", operator, "--role", "admin"},
		{"token", trading, "--role", "write", "--channels", string(marketName) + "/*"},
		{"token", auditing, "--role", "read", "--channels", marketName.TradesChannel().Text},
	}
	for _, member := range []string{"n1", "n2", "n3", "n4", "n5", "n6"} {
		commands = append(commands, []string{"member", member, "127.0.0.1"})
	}
	for _, command := range commands {
		args := append([]string{"certs", "--dir", t.certs("")}, command...)
		if out, err := exec.CommandContext(t.ctx, t.Clusterctl, args...).CombinedOutput(); err != nil {
			return client.Options{}, fmt.Errorf("making credentials: %w: %s", err, out)
		}
	}
	ca, err := os.ReadFile(t.certs("ca.crt"))
	if err != nil {
		return client.Options{}, err
	}
	token, err := os.ReadFile(t.certs(operator + ".token"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return client.Options{TLS: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}, Token: string(token)}, err
}

// asMember and asClient return the variables that give a process its credentials.
func (t *trial) asMember(name string) []string {
	files := map[string]string{"TLS_CERT": name + ".crt", "TLS_KEY": name + ".key", "TOKENS": "tokens"}
	if t.Sites {
		files["SOURCE_TLS_CA"] = "ca.crt"
		files["SOURCE_TOKEN_FILE"] = operator + ".token"
	}
	return t.variables(files)
}

func (t *trial) asClient(holder string) []string {
	return t.variables(map[string]string{"TOKEN_FILE": holder + ".token"})
}

func (t *trial) variables(files map[string]string) []string {
	if !t.Secure {
		return nil
	}
	variables := []string{"TAPEDECK_TLS_CA=" + t.certs("ca.crt")}
	for name, file := range files {
		variables = append(variables, "TAPEDECK_"+name+"="+t.certs(file))
	}
	return variables
}

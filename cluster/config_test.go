package cluster

import (
	"strings"
	"testing"
)

// Only the check is run, so that a fault in it opens no port.
func TestListeningBeyondLoopback(t *testing.T) {
	withTLS := func(c *Config) { c.TLSCert, c.TLSKey, c.TLSCA = "n1.crt", "n1.key", "ca.crt" }
	for _, c := range []struct {
		listen  string
		adjust  func(*Config)
		refusal string
	}{
		{"127.0.0.1:1", nil, ""},
		{"127.9.9.9:1", nil, ""},
		{"[::1]:1", nil, ""},
		{"localhost:1", nil, ""},
		{":1", nil, "--insecure"},
		{"0.0.0.0:1", nil, "--insecure"},
		{"[::]:1", nil, "--insecure"},
		{"192.0.2.1:1", nil, "--insecure"},
		{"0.0.0.0:1", func(c *Config) { c.Advertise = "127.0.0.1:1" }, "--insecure"},
		{"0.0.0.0:1", func(c *Config) { c.Insecure = true }, ""},
		{"0.0.0.0:1", withTLS, ""},
		{"0.0.0.0:1", func(c *Config) { c.Tokens = "tokens" }, "in the clear"},
		{"0.0.0.0:1", func(c *Config) { c.TLSCert = "n1.crt" }, "go together"},
		{"127.0.0.1:1", func(c *Config) { c.Tokens, c.Join = "tokens", []string{"127.0.0.1:2"} }, "by certificate"},
		{"127.0.0.1:1", func(c *Config) { c.SourceTokenFile = "token" }, "source_tls_ca"},
	} {
		config := DefaultConfig()
		config.Name, config.DataDir, config.RunDir, config.Listen = "n1", "data", "run", c.listen
		if c.adjust != nil {
			c.adjust(&config)
		}
		err := config.check()
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", c.listen, err, c.refusal)
		}
	}
}

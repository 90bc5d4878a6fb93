package client_test

import (
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestAddressesAndCredentialsComeFromTheVariables(t *testing.T) {
	for _, variable := range []string{"CLUSTER", "TLS_CA", "TLS_CERT", "TLS_KEY", "TOKEN_FILE", "TOKEN"} {
		t.Setenv("TAPEDECK_"+variable, "")
	}
	addresses, options, err := client.FromEnv()
	if err != nil || options.TLS != nil || options.Token != "" || addresses[0] != "127.0.0.1:7101" {
		t.Fatalf("with none set: %v, %+v, %v", addresses, options, err)
	}
	saveAsOnWindows := func(variable, content string) {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte("\uFEFF"+strings.ReplaceAll(content, "\n", "\r\n")), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv(variable, path)
	}
	t.Setenv("TAPEDECK_TOKEN", "from-the-variable-itself")
	if _, options, err := client.FromEnv(); err != nil || options.Token != "from-the-variable-itself" {
		t.Fatalf("with a token: %+v, %v", options, err)
	}

	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	saveAsOnWindows("TAPEDECK_TLS_CA", string(authority))
	saveAsOnWindows("TAPEDECK_TOKEN_FILE", "from-the-token-file\n")
	t.Setenv("TAPEDECK_CLUSTER", "a:1, b:2,")
	addresses, options, err = client.FromEnv()
	if err != nil || options.Token != "from-the-token-file" || !slices.Equal(addresses, []string{"a:1", "b:2"}) {
		t.Fatalf("got %v, %+v, %v", addresses, options, err)
	}
	// The CA is trusted, or the refusal would be about that.
	answer, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: options.TLS}}).Get(server.URL)
	if err == nil {
		answer.Body.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "tapedeck-member") {
		t.Errorf("a server that is no member gave %v", err)
	}

	saveAsOnWindows("TAPEDECK_TLS_KEY", "a key alone")
	_, _, err = client.FromEnv()
	if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), "TAPEDECK_TLS_CERT") {
		t.Errorf("with a key alone: %v", err)
	}
	t.Setenv("TAPEDECK_TLS_KEY", "")
	t.Setenv("TAPEDECK_TOKEN_FILE", "the-secret-itself")
	if _, _, err := client.FromEnv(); err == nil || strings.Contains(err.Error(), "the-secret") {
		t.Errorf("with a secret in place of its file: %v", err)
	}
}

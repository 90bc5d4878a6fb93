package bucket_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

func setFile(t *testing.T, variable, text string) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	t.Setenv(variable, path)
}

func TestEveryWayToNameAnEndpointIsHeededOrRefused(t *testing.T) {
	const own, other = "endpoint_url = http://127.0.0.1:9000\n", "endpoint_url = http://127.0.0.1:1\n"
	for _, row := range []struct {
		name, profile, config, keys string
		refused                     bool
	}{
		{name: "services", config: "[default]\nservices = x\n" + other + "[services x]\nsts =\n  " + other + "s3 =\n  " + own},
		{name: "nested", config: "[default]\ns3 =\n  " + own + "sqs =\n  " + other},
		{name: "another service's", config: "[default]\n" + own + "sqs =\n  " + other},
		{name: "profile default", config: "[profile default]\n" + own},
		{name: "beside the key", profile: "firm", keys: "[firm]\n" + own},
		{name: "a misspelt profile", profile: "frim", config: "[profile firm]\n" + own, refused: true},
		{name: "misspelt services", config: "[default]\nservices = y\n[services x]\ns3 =\n  " + own, refused: true},
		{name: "carriage returns", config: strings.ReplaceAll("[default]\n"+own, "\n", "\r")},
		{name: "left empty", config: "[default]\nendpoint_url =\n", refused: true},
		{name: "no section", config: own, refused: true},
	} {
		t.Run(row.name, func(t *testing.T) {
			t.Setenv("AWS_ENDPOINT_URL_S3", "")
			t.Setenv("AWS_ENDPOINT_URL", "")
			t.Setenv("AWS_PROFILE", row.profile)
			setFile(t, "AWS_CONFIG_FILE", row.config)
			setFile(t, "AWS_SHARED_CREDENTIALS_FILE", row.keys)
			endpoint, _, err := bucket.Destination()
			if row.refused != errors.Is(err, fault.Invalid) || !row.refused && endpoint.Host != "127.0.0.1:9000" {
				t.Errorf("got %v, %v", endpoint, err)
			}
		})
	}
}

// mockRole stands in for a container's role, on loopback, and counts how often it is asked.
func mockRole(t *testing.T) *atomic.Int32 {
	var asked atomic.Int32
	role := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		fmt.Fprintf(w, `{"AccessKeyId":"%s1","SecretAccessKey":"x","Expiration":"2200-01-01T00:00:00Z"}`,
			buckettest.KeyPrefix)
	}))
	t.Cleanup(role.Close)
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "")
	t.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", role.URL)
	return &asked
}

func TestTheRoleIsAskedOnlyIfItIsAllowedAndNothingElseIsSetUp(t *testing.T) {
	server := buckettest.NewS3(t)
	withoutRole := server.Open(t)
	asked := mockRole(t)
	withRole, err := bucket.Open(server.URL, bucket.Options{InstanceRole: true})
	must(t, err)
	for keys, want := range map[string]string{
		"[default]\naws_access_key_id = a\naws_secret_access_key SECRET\n": "malformed",
		"[default]\naws_secret_access_key = SECRET\n":                      "half of the key",
		"[default]\nrole_arn = arn:aws:iam::1:role/other\n":                "role_arn",
		"[default]\ncredential_process = false SECRET\n":                   "credential_process",
	} {
		setFile(t, "AWS_SHARED_CREDENTIALS_FILE", keys)
		_, err := withRole.Folders(t.Context(), "")
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "SECRET") {
			t.Errorf("%q gives %v", keys, err)
		}
	}
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "")
	if _, err := withoutRole.Folders(t.Context(), ""); !errors.Is(err, bucket.ErrRefused) || asked.Load() > 0 {
		t.Fatalf("got %v, and the role was asked %d times", err, asked.Load())
	}
	for range 3 {
		must(t, withRole.Put(t.Context(), "object", strings.NewReader("abc")))
	}
	if asked.Load() != 1 {
		t.Errorf("the role was asked %d times", asked.Load())
	}
}

func TestAKeyIsKeptUntilItIsRefused(t *testing.T) {
	b, _ := withDigits(t)
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "") // as for a moment while it is rewritten
	if got, err := download(t, b, 0, 1); got != "0" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAClosedHomeDoesNotHideTheFileOfKeys(t *testing.T) {
	server := buckettest.NewS3(t)
	server.Open(t)
	t.Setenv("AWS_CONFIG_FILE", "")
	t.Setenv("HOME", os.DevNull)
	b, err := bucket.Open(server.URL, bucket.Options{})
	must(t, err)
	must(t, b.Put(t.Context(), "object", strings.NewReader("abc")))
}

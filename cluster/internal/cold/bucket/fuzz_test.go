package bucket

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Open asks nothing of a store, so no URL leads anywhere.
func FuzzURLAndKey(f *testing.F) {
	f.Setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
	f.Setenv("AWS_CONFIG_FILE", os.DevNull)
	f.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	f.Setenv("AWS_PROFILE", "")
	for _, address := range []string{
		"s3://archive/orders/", "S3://archive", "file:///mnt/a%20b/../c", "s3://id:key@bucket/x", "https://host:9000/",
		"s3://archive/a//b/../c",
	} {
		f.Add(address, "00000000000000aa/objects/1/../../x")
	}
	f.Fuzz(func(t *testing.T, address, key string) {
		if endpoint, err := parseEndpoint(address); err == nil && (endpoint.User != nil || endpoint.Host == "") {
			t.Errorf("the endpoint %q is taken as %#v", address, endpoint)
		}
		opened, err := Open(address, Options{})
		switch b := opened.(type) {
		case folder:
			path, err := b.path(key)
			if below, _ := filepath.Rel(b.root, path); err == nil && !filepath.IsLocal(below) {
				t.Errorf("%q leads from %s to %s", key, b.root, path)
			}
		case *s3:
			if full := "/" + b.root + "key"; filepath.Clean(full) != full {
				t.Errorf("%q has the prefix %q, which servers read in different ways", address, b.root)
			}
		default:
			if !errors.Is(err, fault.Invalid) {
				t.Errorf("%q gives %v", address, err)
			}
		}
	})
}

func FuzzProfile(f *testing.F) {
	f.Add("[profile firm]\nservices = x\n[services x]\ns3 =\n  endpoint_url = http://h\n", "[firm]\na = SECRET", "firm")
	f.Add("\ufeff[default]\r\nregion = moon-1 # here\r\ns3 =\r\n  a\r\n", "[default]\nSECRET\n", "default")
	f.Fuzz(func(t *testing.T, configText, keysText, name string) {
		config, configErr := parseAWSFile("config", []byte(configText))
		keys, keysErr := parseAWSFile("credentials", []byte(keysText))
		err := errors.Join(configErr, keysErr)
		if err == nil {
			_, err = profileIn(config, keys, name)
		}
		quotes := err != nil && strings.Contains(err.Error(), "SECRET") && !strings.Contains(name, "SECRET")
		if quotes || err != nil && !errors.Is(err, fault.Invalid) {
			t.Errorf("got %v", err)
		}
	})
}

func FuzzContentRange(f *testing.F) {
	for _, header := range []string{"", "bytes 2-4/10", "bytes 2-4/*", "bytes 0-9/10", "bytes */10", "bytes 2-1/-3"} {
		f.Add(header, int64(3), uint32(2), int32(3))
	}
	f.Fuzz(func(t *testing.T, header string, contentLength int64, offset uint32, length int32) {
		asked := max(int64(length), ToEnd)
		due, err := bytesDue(header, contentLength, int64(offset), asked)
		bounded := asked == ToEnd && due >= ToEnd || 0 <= due && due <= asked
		if ignored := header == "" && offset > 0; err == nil && (ignored || !bounded) {
			t.Errorf("%d bytes are due of %d", due, asked)
		}
	})
}

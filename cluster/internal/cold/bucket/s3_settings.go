package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"gopkg.in/ini.v1"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	amazonEndpoint = "https://s3.amazonaws.com"
	// triesOfARequest is few, since every caller tries again in its own time.
	triesOfARequest = 4
	// silenceLimit is for how long a connection may move no byte.
	silenceLimit = 30 * time.Second
)

func openS3(address *url.URL, options Options) (Bucket, error) {
	if err := s3utils.CheckValidBucketName(address.Host); err != nil {
		return nil, fault.New(fault.Invalid, "the store's URL names no bucket (%v); %s", err, urlForms)
	}
	endpoint, region, err := destination()
	if err != nil {
		return nil, err
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.DialContext = dialImpatiently

	keys := newKeys(options.InstanceRole)
	core, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:      keys,
		Secure:     secure,
		Transport:  transport,
		Region:     region,
		MaxRetries: triesOfARequest,
	})
	if err != nil {
		return nil, fault.New(fault.Invalid, "the S3 endpoint cannot be used: %v", err)
	}
	root := strings.TrimPrefix(strings.Trim(address.Path, "/")+"/", "/")
	return &s3{core: core, keys: keys, name: address.Host, root: root}, nil
}

// destination returns no region if none is set. minio-go then asks the server, once.
func destination() (endpoint *url.URL, region string, err error) {
	profile, err := readProfile()
	if err != nil {
		return nil, "", err
	}
	endpoint, err = parseEndpoint(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"),
		profile["endpoint_url"], amazonEndpoint))
	return endpoint, cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), profile["region"]), err
}

func parseEndpoint(text string) (*url.URL, error) {
	endpoint, err := url.Parse(text)
	if err == nil {
		knownScheme := endpoint.Scheme == "http" || endpoint.Scheme == "https"
		hostAlone := endpoint.Host != "" && endpoint.User == nil && strings.Trim(endpoint.Path, "/") == ""
		if knownScheme && hostAlone {
			return endpoint, nil
		}
	}
	return nil, fault.New(fault.Invalid,
		"the S3 endpoint is malformed; set AWS_ENDPOINT_URL to https://HOST or http://HOST:PORT, with no key or path")
}

// readProfile returns the settings of the chosen profile in AWS's config file, of which minio-go reads only the keys.
func readProfile() (map[string]string, error) {
	home, _ := os.UserHomeDir() // a service may have none, and then has no such file
	path := cmp.Or(os.Getenv("AWS_CONFIG_FILE"), filepath.Join("/", home, ".aws", "config"))
	text, err := os.ReadFile(path)
	notOurs := errors.Is(err, fs.ErrPermission) && os.Getenv("AWS_CONFIG_FILE") == ""
	switch {
	case errors.Is(err, fs.ErrNotExist), notOurs:
		return nil, nil
	case err != nil:
		return nil, err
	}
	file, err := ini.Load(text)
	if err != nil { // which quotes the line, and that may hold a key
		return nil, fault.New(fault.Invalid, "%s is malformed; it should have lines of NAME = VALUE under [default]", path)
	}
	section := "default"
	if name := os.Getenv("AWS_PROFILE"); name != "" && name != section {
		section = "profile " + name
	}
	return file.Section(section).KeysHash(), nil
}

func newKeys(instanceRole bool) *credentials.Credentials {
	sources := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	if instanceRole {
		sources = append(sources, &credentials.IAM{})
	}
	return credentials.New(requiredKey{&credentials.Chain{Providers: sources}})
}

// requiredKey fails where its chain would go on without a key, which a server answers less helpfully.
type requiredKey struct{ chain *credentials.Chain }

var errNoKey = fmt.Errorf("%w: there is no key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
	"put them in ~/.aws/credentials, or allow the machine's role with cold_store_role or --store-role", ErrRefused)

func (k requiredKey) RetrieveWithCredContext(within *credentials.CredContext) (credentials.Value, error) {
	key, err := k.chain.RetrieveWithCredContext(within)
	if err != nil || key.SignerType.IsAnonymous() {
		return credentials.Value{}, errNoKey
	}
	return key, nil
}

func (k requiredKey) Retrieve() (credentials.Value, error) { return k.RetrieveWithCredContext(nil) }

func (k requiredKey) IsExpired() bool { return k.chain.IsExpired() }

func dialImpatiently(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: silenceLimit}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

// impatientConn fails once nothing has moved for silenceLimit. So a slow transfer takes as long as it needs, and a
// dead one ends. Each call puts off both deadlines, since the answer is awaited all through an upload.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(into []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit)) // if it is closed, Read says so
	return c.Conn.Read(into)
}

func (c impatientConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit))
	return c.Conn.Write(data)
}

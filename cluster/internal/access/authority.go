package access

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

const (
	caName = "ca"
	// clockSkew is how far back a certificate's validity starts.
	clockSkew = time.Hour

	secretMode, publicMode fs.FileMode = 0o600, 0o644
)

// Folder holds a CA as ca.crt and ca.key, and what it has issued as NAME.crt and NAME.key.
type Folder string

// Issued describes a certificate in a Folder.
type Issued struct {
	Name    string    `json:"name"`
	Role    string    `json:"role"`
	Hosts   []string  `json:"hosts"`
	Expires time.Time `json:"expires"`
	Cert    string    `json:"cert"`
	Key     string    `json:"key"`
	// Channels has each role with its pattern, if the certificate is limited to some channels.
	Channels []string `json:"channels,omitempty"`
}

// Files gives the paths of a name's files.
func (f Folder) Files(name string) Files {
	return Files{Cert: f.path(name + ".crt"), Key: f.path(name + ".key"), CA: f.path(caName + ".crt")}
}

func (f Folder) path(file string) string { return filepath.Join(string(f), file) }

// Init makes the CA, unless either of its files exists.
func (f Folder) Init(expires time.Time) (Issued, error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return Issued{}, err
	}
	issued, err := f.create(caName, nil, &x509.Certificate{
		// Two CAs are trusted side by side during a rotation, so their names differ.
		Subject:  pkix.Name{CommonName: "Tapedeck CA " + rand.Text()[:8]},
		NotAfter: expires, KeyUsage: x509.KeyUsageCertSign, IsCA: true, MaxPathLenZero: true,
	})
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%s already holds a CA, which is never overwritten; choose another --dir for a new one", f)
	}
	return issued, err
}

// Issue makes a key and a certificate under a name that is not taken. Only a member has hosts.
func (f Folder) Issue(caller Caller, hosts []string, expires time.Time) (Issued, error) {
	template, ca, err := f.prepare(caller, hosts, expires)
	if err != nil {
		return Issued{}, err
	}
	issued, err := f.create(caller.Name, ca, template)
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%s already has a certificate or key in %s; use \"clusterctl certs renew\", "+
			"or delete both files for a new key", caller.Name, f)
	}
	return issued, err
}

// Renew signs a certificate again, with any more hosts. The key stays, so only one file changes.
func (f Folder) Renew(name string, moreHosts []string, expires time.Time) (Issued, error) {
	if err := checkIssuable(name); err != nil {
		return Issued{}, err
	}
	old, err := f.read(name)
	if err != nil {
		return Issued{}, err
	}
	holder := callerOf(old)
	holder.Name = name
	template, ca, err := f.prepare(holder, append(hostsOf(old), moreHosts...), expires)
	if err != nil {
		return Issued{}, err
	}
	cert, err := sign(template, old.PublicKey, ca)
	if err == nil {
		err = renameio.WriteFile(f.Files(name).Cert, cert, publicMode)
	}
	if err != nil {
		return Issued{}, err
	}
	return f.describe(name)
}

// List describes every certificate, the CA's first.
func (f Folder) List() ([]Issued, error) {
	ca, err := f.describe(caName)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(f))
	all := []Issued{ca}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".crt"); ok && name != caName {
			issued, err := f.describe(name)
			if err != nil {
				return nil, err
			}
			all = append(all, issued)
		}
	}
	return all, err
}

// AddToken puts a new secret in a file of its own, for the client, and in the members' tokens file.
func (f Folder) AddToken(caller Caller, door Door) (secretPath, tokensPath string, err error) {
	if !validName.MatchString(caller.Name) {
		return "", "", errBadName
	}
	secret := rand.Text()
	secretPath = f.path(caller.Name + ".token")
	tokensPath = f.path("tokens")
	text, err := credfile.ReadText(tokensPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", "", err
	}
	if text == "" {
		text = "# NAME ROLE SECRET"
	}
	rights := cmp.Or(string(caller.Grants), caller.Role.String())
	line := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", caller.Name, rights, secret, door))
	text = strings.TrimSuffix(text, "\n") + "\n" + line + "\n"
	if _, err := parseTokens(tokensPath, text); err != nil {
		return "", "", err
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return "", "", err
	}
	if err := writeNew(secretPath, []byte(secret+"\n"), secretMode); errors.Is(err, fs.ErrExist) {
		return "", "", fmt.Errorf("%s exists; move it away to give %s a second token", secretPath, caller.Name)
	} else if err != nil {
		return "", "", err
	}
	if err := renameio.WriteFile(tokensPath, []byte(text), secretMode); err != nil {
		return "", "", errors.Join(err, os.Remove(secretPath))
	}
	return secretPath, tokensPath, nil
}

func checkIssuable(name string) error {
	if strings.EqualFold(name, caName) {
		return errors.New("the name ca belongs to the CA, which is never overwritten; choose another")
	}
	if !validName.MatchString(name) {
		return errBadName
	}
	return nil
}

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

func (f Folder) prepare(caller Caller, hosts []string, expires time.Time) (*x509.Certificate, *tls.Certificate, error) {
	if err := checkIssuable(caller.Name); err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{
			CommonName:         caller.Name,
			OrganizationalUnit: unitsOf(caller),
		},
		NotAfter:    expires,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	switch {
	case caller.Role == Anyone:
		return nil, nil, fmt.Errorf("%s is neither a member's certificate nor a client's", caller.Name)
	case caller.Role == Member:
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		hosts = append(slices.Clip(hosts), "localhost", "127.0.0.1", "::1") // for checks from its own host
	case len(hosts) > 0:
		return nil, nil, fmt.Errorf("%s is a client, and only a member has hosts", caller.Name)
	}
	for _, host := range hosts {
		if bare, _, err := net.SplitHostPort(host); err == nil {
			host = bare
		}
		host = strings.ToLower(strings.Trim(host, "[] "))
		switch ip := net.ParseIP(host); {
		case slices.Contains(hostsOf(template), host):
		case ip != nil:
			template.IPAddresses = append(template.IPAddresses, ip)
		case hostName.MatchString(host):
			template.DNSNames = append(template.DNSNames, host)
		default:
			return nil, nil, fmt.Errorf("%q is not a host; give a DNS name or an IP address", host)
		}
	}
	ca, err := credfile.ReadPair(f.Files(caName))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s does not hold both ca.crt and ca.key; name the CA's folder with --dir, "+
			"or run \"clusterctl certs init\"", f)
	case err == nil && time.Now().After(ca.Leaf.NotAfter):
		err = fmt.Errorf("the CA in %s has expired; make a new one in another --dir", f)
	}
	return template, &ca, err
}

// create signs a new key with the CA, or with itself if there is none.
func (f Folder) create(name string, ca *tls.Certificate, template *x509.Certificate) (Issued, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Issued{}, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	cert, signErr := sign(template, key.Public(), ca)
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(signErr, err); err != nil {
		return Issued{}, err
	}
	files := f.Files(name)
	keyText := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded})
	if err := writeNew(files.Key, keyText, secretMode); err != nil {
		return Issued{}, err
	}
	if err := writeNew(files.Cert, cert, publicMode); err != nil {
		return Issued{}, errors.Join(err, os.Remove(files.Key))
	}
	return f.describe(name)
}

func sign(template *x509.Certificate, key crypto.PublicKey, ca *tls.Certificate) ([]byte, error) {
	template.NotBefore = time.Now().Add(-clockSkew)
	template.BasicConstraintsValid = true
	if template.NotAfter.After(ca.Leaf.NotAfter) {
		template.NotAfter = ca.Leaf.NotAfter
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key, ca.PrivateKey)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
}

func writeNew(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func (f Folder) read(name string) (*x509.Certificate, error) {
	path := f.Files(name).Cert
	text, err := credfile.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the name and --dir", err)
	}
	chain, err := credfile.ParseCertificates(path, text)
	if err != nil {
		return nil, err
	}
	return chain[0], nil
}

func (f Folder) describe(name string) (Issued, error) {
	c, err := f.read(name)
	if err != nil {
		return Issued{}, err
	}
	role, files := callerOf(c).Role.String(), f.Files(name)
	if c.IsCA {
		role = caName
	}
	return Issued{name, role, hostsOf(c), c.NotAfter, files.Cert, files.Key, callerOf(c).Grants.Entries()}, nil
}

// IsCA tells an authority from what it has issued.
func (i Issued) IsCA() bool { return i.Role == caName }

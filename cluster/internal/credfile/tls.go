package credfile

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A certificate's role is an organizational unit with this prefix, which a company's own CA will not
// have issued by chance.
const UnitPrefix = "tapedeck-"

var rightInUnit = regexp.MustCompile(`(?is)^` + UnitPrefix + `((?:read|write|admin|member)(?::.*)?)$`)

// Files names a certificate, its key, and the CAs to trust.
type Files struct{ Cert, Key, CA string }

// ClientConfig is for a client. Without a CA it trusts the system's. It reads the certificate again
// for each connection, so that a long run outlives a renewal.
func ClientConfig(files Files) (*tls.Config, error) {
	config := BaseConfig()
	config.VerifyConnection = RequireMember
	if files.CA != "" {
		text, err := ReadText(files.CA)
		if err == nil {
			config.RootCAs, err = ParseRoots(files.CA, text)
		}
		if err != nil {
			return nil, err
		}
	}
	if files.Cert != "" {
		first, err := ReadPair(files)
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if latest, err := ReadPair(files); err == nil {
				return &latest, nil
			}
			return &first, nil
		}
	}
	return config, nil
}

// BaseConfig is what the TLS of members and clients has in common.
func BaseConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, DynamicRecordSizingDisabled: true}
}

// RequireMember refuses a server whose certificate is not a member's. It runs after the usual checks of chain and host.
func RequireMember(state tls.ConnectionState) error {
	server := state.PeerCertificates[0]
	if rights := RightsIn(server); len(rights) == 1 && strings.EqualFold(rights[0], "member") {
		return nil
	}
	return &tls.CertificateVerificationError{
		UnverifiedCertificates: state.PeerCertificates,
		Err: fmt.Errorf("the certificate of %.64q lacks the organizational unit %smember",
			server.Subject.CommonName, UnitPrefix),
	}
}

// RightsIn returns the roles and grants that a certificate names, such as "read" or "write:fx/*".
func RightsIn(c *x509.Certificate) (rights []string) {
	for _, unit := range c.Subject.OrganizationalUnit {
		if found := rightInUnit.FindStringSubmatch(unit); found != nil {
			rights = append(rights, found[1])
		}
	}
	return slices.Compact(rights)
}

// ReadPair reads a certificate and its key.
func ReadPair(files Files) (tls.Certificate, error) {
	cert, certErr := ReadText(files.Cert)
	key, keyErr := ReadText(files.Key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return ParsePair(files, cert, key)
}

// ParsePair reads the texts of a certificate and its key. The files are named in errors.
func ParsePair(files Files, cert, key string) (tls.Certificate, error) {
	if _, err := ParseCertificates(files.Cert, cert); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return pair, fmt.Errorf("%s is not the unencrypted PEM key of %s: %w", files.Key, files.Cert, err)
	}
	return pair, nil
}

// ParseRoots reads the text of a file of CAs.
func ParseRoots(path, text string) (*x509.CertPool, error) {
	roots, err := ParseCertificates(path, text)
	return PoolOf(roots), err
}

// PoolOf collects certificates.
func PoolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}

// ParseCertificates refuses a file that is cut short, where the standard library would use its start.
func ParseCertificates(path, text string) (certificates []*x509.Certificate, err error) {
	// Joining files leaves their byte-order marks in the middle.
	unmarked := []byte(strings.ReplaceAll(text, "\uFEFF", ""))
	for block, rest := pem.Decode(unmarked); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		c, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s holds a damaged certificate (%w); copy it again", path, err)
		}
		certificates = append(certificates, c)
	}
	switch begun := strings.Count(text, "-----BEGIN CERTIFICATE-----"); {
	case begun == 0:
		return nil, fmt.Errorf("%s holds no PEM certificate; check that it is the right file", path)
	case begun != len(certificates):
		return nil, fmt.Errorf("%s is cut short or damaged; copy it again", path)
	}
	return certificates, nil
}

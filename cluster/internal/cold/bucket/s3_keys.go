package bucket

import (
	"fmt"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// keySource takes the key from the first place that is set up to give one. minio-go's own chain would pass over a
// place that fails: it would hide the cause, and go on as whoever the next place says.
type keySource struct {
	instanceRole bool
	// renewAt is zero for a key that lasts until the server refuses it.
	renewAt time.Time
	known   bool
}

func (k *keySource) RetrieveWithCredContext(within *credentials.CredContext) (credentials.Value, error) {
	key, err := k.find(within)
	k.known, k.renewAt = err == nil, time.Time{}
	if !key.Expiration.IsZero() {
		k.renewAt = key.Expiration.Add(-time.Until(key.Expiration) / 5)
	}
	return key, err
}

func (k *keySource) Retrieve() (credentials.Value, error) { return k.RetrieveWithCredContext(nil) }

func (k *keySource) IsExpired() bool {
	return !k.known || !k.renewAt.IsZero() && time.Now().After(k.renewAt)
}

func (k *keySource) find(within *credentials.CredContext) (credentials.Value, error) {
	if key, _ := new(credentials.EnvAWS).RetrieveWithCredContext(within); isBegun(key) { // it never fails
		return whole(key, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	settings, err := readProfile()
	if err != nil {
		return credentials.Value{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	written := credentials.Value{
		AccessKeyID:     settings["aws_access_key_id"],
		SecretAccessKey: settings["aws_secret_access_key"],
		SessionToken:    settings["aws_session_token"],
		SignerType:      credentials.SignatureV4,
	}
	switch {
	case settings["role_arn"] != "":
		return credentials.Value{}, errKey("the profile has a role_arn, which is not supported; " +
			"give it a key or a credential_process instead")
	case isBegun(written):
		return whole(written, "give the profile both aws_access_key_id and aws_secret_access_key")
	case settings["credential_process"] != "", settings["sso_role_name"] != "":
		key, err := new(credentials.FileAWSCredentials).RetrieveWithCredContext(within)
		if err != nil { // whose words may quote what the process or the portal has said
			return credentials.Value{}, errKey("the profile's credential_process or SSO login gives no key; " +
				"run the one by hand, or renew the other")
		}
		return whole(key, "the profile's credential_process must print AccessKeyId and SecretAccessKey")
	case k.instanceRole:
		key, err := new(credentials.IAM).RetrieveWithCredContext(within)
		if err != nil {
			return credentials.Value{}, fmt.Errorf("the role of this machine or container gives no key: %w", err)
		}
		return key, nil
	}
	return credentials.Value{}, errKey("there is no key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
		"put them in ~/.aws/credentials, or allow the machine's role with cold_store_role or --store-role")
}

func isBegun(key credentials.Value) bool { return key.AccessKeyID != "" || key.SecretAccessKey != "" }

func whole(key credentials.Value, advice string) (credentials.Value, error) {
	if key.AccessKeyID == "" || key.SecretAccessKey == "" {
		return credentials.Value{}, errKey("half of the key is missing; " + advice)
	}
	return key, nil
}

func errKey(cause string) error { return fmt.Errorf("%w: %s", ErrRefused, cause) }

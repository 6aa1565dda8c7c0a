package slurm

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"

	"nightgrid/internal/api"
)

// anyAccount stands for them all, since a job's account is only a label here.
const anyAccount = "default"

// sacctmgr answers the clients that look for the user's accounts.
func sacctmgr(c *call) error {
	var r report
	words, err := c.parse(slices.Concat(r.options(), silent("s,associations", "i,immediate", "Q,quiet", "r,readonly", "v,verbose")),
		"list user|association|account|cluster [format=FIELDS]", anyOrder, 1)
	if err != nil {
		return err
	} else if len(words) < 2 || !abbreviates(words[0], "list", "show") || !abbreviates(words[1], "users", "associations", "accounts", "clusters") {
		return errors.New("there is no accounting database, and only `list` of user, association, account and cluster works; shares and limits are in the head's config")
	}
	me, err := c.client.Caller(c.context())
	if err != nil {
		return err
	}
	accounts, format := []string{anyAccount}, "Cluster,Account,User"
	for _, word := range words[2:] {
		if key, value, _ := strings.Cut(word, "="); strings.EqualFold(key, "format") {
			format = value
		}
	}
	if !abbreviates(words[1], "clusters") {
		if accounts, err = c.accountsOf(me.User); err != nil {
			return err
		}
	}
	none := fixed[string]("")
	return printReport(c, r, []field[string]{
		{"10", "Cluster", "", fixed[string](clusterName)}, {"10", "Account", "", func(account string) string { return account }},
		{"10", "User", "", fixed[string](me.User)}, {"10", "DefaultAccount", "", fixed[string](anyAccount)},
		{"10", "Partition", "", none}, {"20", "QOS", "", none}, {"9", "DefaultQOS", "", none},
	}, format, accounts)
}

// accountsOf has those too that a client could have found with sacct, or in the environment.
func (c *call) accountsOf(user string) ([]string, error) {
	rows, err := c.client.Tasks(c.context(), api.TaskFilter{Users: []string{user}, Since: midnight()})
	accounts := []string{anyAccount, cmp.Or(os.Getenv("SBATCH_ACCOUNT"), anyAccount)}
	for _, row := range rows {
		accounts = append(accounts, cmp.Or(row.More.Batch.Account, anyAccount))
	}
	slices.Sort(accounts)
	return slices.Compact(accounts), err
}

func abbreviates(word string, names ...string) bool {
	return word != "" && slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, strings.ToLower(word)) })
}

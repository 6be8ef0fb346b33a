/* Shows the kit's programs a host that is named "trial", has only loopback and has one user, root.
 *
 * Slurm listens on the address of its host name, and this makes that 127.0.0.1 without a network
 * namespace. It also keeps the kit's C library from loading the host's NSS modules, which were built
 * for another, and lets the kit run where there is no /etc. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <grp.h>
#include <netdb.h>
#include <nss.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char HOST[] = "trial";
static char *NOBODY[] = { NULL };
static const struct passwd ROOT = { "root", "x", 0, 0, "root", "/", "/bin/sh" };
static const struct group ROOTS_GROUP = { "root", "x", 0, NOBODY };

__attribute__((constructor)) static void load_nothing_of_the_host(void)
{
	const char *databases[] = { "passwd", "group", "initgroups", "hosts" };
	for (size_t at = 0; at < sizeof databases / sizeof *databases; at++)
		__nss_configure_lookup(databases[at], "files");
	/* slurmd uses hwloc, whose plugins would also open the cards. */
	setenv("HWLOC_PLUGINS_PATH", "/dev/null", 1);
}

int gethostname(char *name, size_t room)
{
	snprintf(name, room, "%s", HOST);
	return 0;
}

/* The hints lose AI_ADDRCONFIG, with which a host that has only loopback has no address at all. */
int getaddrinfo(const char *, const char *service, const struct addrinfo *hints, struct addrinfo **found)
{
	__typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
	struct addrinfo loopback = { .ai_family = AF_INET, .ai_flags = AI_NUMERICHOST };
	if (hints) {
		loopback.ai_flags |= hints->ai_flags & AI_CANONNAME;
		loopback.ai_socktype = hints->ai_socktype;
	}
	return real("127.0.0.1", service, &loopback, found);
}

int getnameinfo(const struct sockaddr *address, socklen_t length, char *host, socklen_t host_room,
		char *service, socklen_t service_room, int flags)
{
	__typeof__(getnameinfo) *real = dlsym(RTLD_NEXT, "getnameinfo");
	int status = real(address, length, host, host_room, service, service_room, NI_NUMERICHOST | NI_NUMERICSERV);
	if (status == 0 && host && !(flags & NI_NUMERICHOST))
		gethostname(host, host_room);
	return status;
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *, size_t, struct passwd **found)
{
	*entry = ROOT;
	*found = uid == 0 ? entry : NULL;
	return 0;
}

int getpwnam_r(const char *name, struct passwd *entry, char *buffer, size_t room, struct passwd **found)
{
	return getpwuid_r(strcmp(name, "root") != 0, entry, buffer, room, found);
}

int getgrgid_r(gid_t gid, struct group *entry, char *, size_t, struct group **found)
{
	*entry = ROOTS_GROUP;
	*found = gid == 0 ? entry : NULL;
	return 0;
}

int getgrnam_r(const char *name, struct group *entry, char *buffer, size_t room, struct group **found)
{
	return getgrgid_r(strcmp(name, "root") != 0, entry, buffer, room, found);
}

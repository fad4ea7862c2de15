"""The thresholds that decide results, each with its reason.

A number belongs here if another value could change which model is fitted, chosen or trusted. Numbers that only set how
work is divided or when an iteration stops stay beside their code, and the default priors are in `bayes/defaults.py`.
"""

import math

# --- Reading a column

# A heap needs a column with this many distinct values. With fewer, every value is a large share of the rows.
HEAP_FEWEST_LEVELS = 7
# From this many distinct values on, neighbouring counts are small enough for twice the largest of them to stand out.
HEAP_MANY_LEVELS = 30
# Fewer equal values at a column's end arise by chance in rounded data.
HEAP_FEWEST_ROWS = 8
# A value that holds a smaller share of the rows is too light to attract a cluster of its own.
HEAP_LEAST_SHARE = 0.005
# The end of a scale score is a limit if it holds this share, which is more than a tail leaves on one step.
SCALE_END_SHARE = 0.05
# A scale score is recognised as the mean of up to so many items, on a scale of up to so many steps. Questionnaires
# seldom have more, and finer steps no longer form spikes.
SCALE_MOST_ITEMS = 12
SCALE_LONGEST = 10
# A power is learnt only from a column that shows its shape: one with this many distinct values, none of which holds
# more than this share. Otherwise a power would gain by stretching the steps between ties.
SHAPE_FEWEST_LEVELS = 12
SHAPE_LARGEST_TIE = 0.25
# Frequencies of distinct rows seldom all reach this, and a survey's expansion weights do.
LEAST_EXPANSION_WEIGHT = 20

# --- Tables on which a fit would degenerate

# A cell this many typical deviations from the median, about ten standard deviations of a Gaussian, is named.
REMOTE_DEVIATIONS = 15.0
# A column is derived from others only if they leave no more than this share of its sum of squares to rounding.
DEPENDENCE_ROUNDING_SHARE = 0.05
# A column whose rounding error is more of its variance than this has real levels, such as ratings.
DEPENDENCE_FINE_SHARE = 0.01
# With fewer rows beyond the columns, a residual can be as small as the rounding by chance.
DEPENDENCE_LEAST_FREEDOM = 10

# --- Sound solutions of EM

# The least variance of a component, in squared rounding steps. Below it, the density at a rounded value would give the
# value's step a probability above one.
THINNEST_VARIANCE = 1 / (2 * math.pi)
# A handful of rows with this share of another component's variance lie together by chance.
SPURIOUS_VARIANCE_SHARE = 1e-3
# Two components are the same below this symmetric Kullback-Leibler divergence, which is that between means that are
# 0.03 standard deviations apart.
IDENTICAL_DIVERGENCE = 1e-3

# --- Choosing a form and a structure

# The lead that a staged search asks of each departure from its first form, in points of the criterion. Ten is very
# strong evidence (Kass and Raftery 1995). Powers must gain more, since they can also draw real groups together.
FORM_LEADS = {"family": 10, "transform": 20, "noise": 10}
# A form that was tried on a few structures is searched in full if it comes this near, since it may lack so much.
PILOT_HANDICAP = 10
# A cluster of fewer rows than this is a stray row or two.
STRAY_ROWS = 2.5
# A background that the user did not ask for may hold no more than this share, or the clusters would be the exception.
MOST_BACKGROUND_SHARE = 0.5
# A staged search spends no more starts on a model that trails by so many points of the criterion for each row. Further
# starts seldom gain as much.
HOPELESS_LAG = 0.4
# A form that trails the chosen one by less, leads included, has odds of over 1 to 20 and takes part in the count.
CLOSE_FORM_LAG = 6.0

# --- Which modes the sampler is shown. These leave the posterior as it is, but a missed mode changes the answer.

# A fit by EM is no contender from this lag in BIC on, at which the evidence against it is usually called very strong.
CONTENDING_LAG = 10.0
# A mode that trails by more in log evidence would get one draw in 3,000.
NEGLIGIBLE_EVIDENCE = 8.0
# In warm-up a chain is moved to EM's best fit if that leads by so much log-likelihood beyond the price of its count.
CATCH_UP_LEAD = 10.0
# With fewer rows than this expected in the wrong cluster, splits and mode jumps reach a mode without darts.
OVERLAP_ROWS = 20
# With fewer rows than this for each parameter of a cluster, a row's own pull on its cluster is worth undoing. The
# covariances are then integrated out as rows move, and the warm-up is annealed.
HOLDING_ROWS = 30
# Beyond this lag-one autocorrelation Gibbs steps creep, and keep about a fifth of their draws' worth.
CREEPING_AUTOCORRELATION = 0.65

# --- A posterior that counts as converged

# Above this rank-normalised R-hat, chains disagree by a third of the posterior's spread.
MAX_RHAT = 1.05
# The effective draws of the count and the log-likelihood. They give a probability a standard error of at most 0.035.
MIN_ESS = 200
# The same for parameters, which are judged at one count only. A mean's error is then a tenth of its spread.
MIN_PARAMETER_ESS = 100
# The Monte Carlo error, between chains, up to which a row's membership is known as well as the count is.
MAX_MEMBERSHIP_ERROR = 0.035
# Of the NUTS transitions; not every draw has one. More than a rare one means that part of the posterior is missed.
MAX_DIVERGING = 0.01
# If every component is used in more of the draws, the truncation is cutting off larger counts.
MAX_AT_TRUNCATION = 0.05
# Above this, importance ratios cannot vouch for an approximation.
MAX_PARETO_K = 0.7

# --- New rows

# A row is atypical at twice the surprise that this share of the fitted rows exceed. The cut is never below the least
# surprise, which a row from the mixture itself reaches about once in a billion.
ATYPICAL_SHARE = 0.001
ATYPICAL_LEAST_SURPRISE = 6.0

# --- Outcomes and covariates

# The lead in BIC at which missing outcomes are taken to depend on more than the cluster. It stands for odds of 20 to 1.
GAP_MODEL_LEAD = 6
# A standard error of log odds, for a standard deviation of a term, that only separation gives.
SEPARATED_ERROR = 10.0
